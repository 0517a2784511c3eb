"""What the product asks of the operating system: durable writes, locks and confined children."""

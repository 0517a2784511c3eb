"""What the box hands to an auditor and to monitoring."""

import click
from prometheus_client.parser import text_string_to_metric_families

from modelintake.cli.common import emit, json_option
from modelintake.cli.opening import open_box
from modelintake.system.root import Root


@click.command()
@json_option
@click.pass_obj
def command(root: Root, as_json: bool) -> None:
    """Print metrics in Prometheus's text format.

    The daemon keeps the same in `metrics.prom` in the state folder, for node_exporter's textfile collector.
    """
    with open_box(root) as box:
        text = box.metrics().decode()
    if as_json:
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        emit(metrics=[{"name": one.name, "labels": one.labels, "value": one.value} for one in samples])
    else:
        click.echo(text, nl=False)

"""`sensecert demo`."""

import click

from sensecert.cli import options, report
from sensecert.request import DEFAULT_ALPHA

PIPELINES = CARD, SIGNS = "card", "roadsign"
CARD_SAMPLES = 2000  # each runs the reader on all sixteen digits


@click.command(short_help="Start both services, and certify a card number and road signs.")
@options.as_json
def demo(as_json: bool) -> None:
    """Start a sensor service and a reasoning service on loopback, and certify drawn inputs over gRPC."""
    from sensecert.client import Client
    from sensecert.demo.card import NUMBER, draw_card
    from sensecert.demo.signs import demo_signs
    from sensecert.service.server import Server
    from sensecert.service.settings import ServerSettings

    def say(text: str) -> None:
        if not as_json:
            click.echo(text)

    signs = demo_signs()
    with (
        Server(ServerSettings(PIPELINES, role="sensor", port=0)) as sensors,
        Server(ServerSettings(PIPELINES, role="reasoning", port=0, sensors=sensors.address)) as reasoning,
        Client(reasoning.address) as client,
    ):
        labels = {info.name: info.labels for info in client.pipelines()}
        say(f"client -> reasoning service ({reasoning.address}) -> sensor service ({sensors.address})")
        say(f"\nThe card number {NUMBER}. One model reads each digit, and Luhn's check joins them.\n")
        rows = report.Rows(signs, labels[CARD], as_json=as_json)
        rows.show("card", client.certify(CARD, draw_card(), samples=CARD_SAMPLES))
        smudged = client.certify(CARD, draw_card(smudged=True), samples=CARD_SAMPLES, explain=True)
        rows.show("card, smudged", smudged)
        say("\nRoad signs. Rules join a sensor of the class to sensors of shape, colour and symbol.\n")
        rows = report.Rows(signs, labels[SIGNS], as_json=as_json)
        for name, image in signs.items():
            rows.show(name, client.certify(SIGNS, image))
    say(
        f"\nWith probability {1 - DEFAULT_ALPHA:.1%}, no change to an input within its radius "
        "(L2, pixels in [0, 1]) changes its label."
    )

"""`sensecert demo`."""

from typing import Any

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
    width = max(map(len, signs))
    with (
        Server(ServerSettings(PIPELINES, role="sensor", port=0)) as sensors,
        Server(ServerSettings(PIPELINES, role="reasoning", port=0, sensors=sensors.address)) as reasoning,
        Client(reasoning.address) as client,
    ):

        def show(pipeline: str, name: str, image: bytes, **request: Any) -> None:
            report.show(name, width, client.certify(pipeline, image, **request), as_json=as_json)

        say(f"client -> reasoning service ({reasoning.address}) -> sensor service ({sensors.address})")
        say(f"\nThe card number {NUMBER}. One model reads each digit, and Luhn's check joins them.\n")
        say(report.header(width))
        show(CARD, "card", draw_card(), samples=CARD_SAMPLES)
        show(CARD, "card, smudged", draw_card(smudged=True), samples=CARD_SAMPLES, explain=True)
        say("\nRoad signs. Rules join a sensor of the class to sensors of shape, colour and symbol.\n")
        say(report.header(width))
        for name, image in signs.items():
            show(SIGNS, name, image)
    say(
        f"\nWith probability {1 - DEFAULT_ALPHA:.1%}, no change to an input within its radius "
        "(L2, pixels in [0, 1]) changes its label."
    )

"""`sensecert demo`."""

import click

from sensecert.cli import options, report
from sensecert.request import DEFAULT_ALPHA
from sensecert.threat import Threat

PIPELINES = CARD, SIGNS = "card", "signs"
SAMPLES = 2000
THREATS = {"yield": Threat(sticker=5), "keep right": Threat(rotate=10)}


@click.command()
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

    def section(title: str, pipeline: str) -> report.Rows:
        say(f"\n{title}\n")
        return report.Rows(signs, labels[pipeline], as_json=as_json)

    signs = demo_signs()
    with (
        Server(ServerSettings(PIPELINES, role="sensor", port=0)) as sensors,
        Server(ServerSettings(PIPELINES, role="reasoning", port=0, sensors=sensors.address)) as reasoning,
        Client(reasoning.address) as client,
    ):
        labels = {info.name: info.labels for info in client.pipelines()}
        say(f"client -> reasoning service ({reasoning.address}) -> sensor service ({sensors.address})")
        say(
            f"With probability {1 - DEFAULT_ALPHA:.1%}, no change to an input within its radius "
            "(L2, pixels in [0, 1]) changes its label."
        )

        rows = section(f"The card {NUMBER}. One model reads each digit, and Luhn's check joins them.", CARD)
        rows.show("card", client.certify(CARD, draw_card(), samples=SAMPLES))
        smudged = client.certify(CARD, draw_card(smudged=True), samples=SAMPLES, explain=True)
        rows.show("card, smudged", smudged)

        rows = section("Road signs. Rules give each its group, which may hold where the class fails.", SIGNS)
        for name, image in signs.items():
            rows.show(name, client.certify(SIGNS, image, samples=SAMPLES))

        rows = section("The same signs, under a sticker and a turn.", SIGNS)
        for name, threat in THREATS.items():
            rows.show(name, client.certify(SIGNS, signs[name], threat=threat))

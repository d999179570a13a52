from dataclasses import replace

import pytest
import torch

from sensecert_export.dataset import Dataset
from sensecert_export.knowledge import Knowledge
from sensecert_export.losses import Objective
from sensecert_export.networks import Convolution, SensorNetwork
from sensecert_export.training import Training, add_noise, best_device, train
from sensecert_export.validation import count_votes

COLOURS = Knowledge(("warm",), {"red": ("warm",), "green": (), "blue": ()}, rules="")
SHORT = Training(sigma=0.25, steps=80, batch=16, draws=4, learning_rate=0.02)


@pytest.fixture
def colours():
    labels = torch.arange(30) % 3
    images = 0.6 * torch.eye(3)[labels].view(-1, 3, 1, 1) + 0.2 * torch.rand(30, 3, 8, 8)
    return Dataset(images, labels, torch.arange(30), COLOURS.classes).to(best_device())


def trained(data, training, teacher=None):
    network = SensorNetwork(
        side=8, patch=2, stem_channels=4, convolutions=[Convolution(8)], dense=[16], classes=3, attributes=1
    )
    train(network, data, COLOURS, training, teacher)
    return network


@pytest.mark.parametrize("objective", [Objective(), Objective(consistency=3), Objective(radius=8)])
def test_every_sensor_learns_to_vote_under_noise(colours, objective):
    network = trained(colours, replace(SHORT, objective=objective))
    rates = count_votes(network, colours.images, SHORT.sigma, 100).cpu() / 100
    assert (rates - COLOURS.worlds()[colours.labels.cpu()]).abs().max() < 0.1


def test_a_student_learns_from_its_teacher_when_the_labels_say_nothing(colours):
    teacher = trained(colours, SHORT)
    unlabelled = Dataset(
        colours.images.repeat(3, 1, 1, 1),
        colours.labels[:3].repeat_interleave(30),  # every image appears once with each label
        colours.groups.repeat(3),
        colours.classes,
    )
    student = trained(unlabelled, SHORT, teacher)
    assert student(colours.images).class_logits.argmax(1).equal(colours.labels)


def test_noise_has_the_stated_sigma_and_is_not_clipped():
    noisy = add_noise(torch.ones(2, 3, 8, 8), 0.5, 500)
    assert noisy.mean() == pytest.approx(1, abs=0.01)
    assert noisy.std(1).mean() == pytest.approx(0.5, abs=0.01)

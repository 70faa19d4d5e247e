import copy

import numpy as np
import pytest
import torch

from lsegment.cli.demo import SCENES
from lsegment.datasets.scenes.shapes import CATEGORIES
from lsegment.generative.decoder.fits import FitSettings, Start, place
from lsegment.generative.decoder.fitting import Fitter
from lsegment.generative.decoder.network import Decoder
from lsegment.generative.decoder.settings import DECODER_SIZES
from lsegment.generative.decoder.training import DecoderTraining
from lsegment.generative.settings import GenerativeSettings
from lsegment.pipeline.crops import CutFrames
from lsegment.pipeline.plan import open_source
from lsegment.pipeline.recipe import load_recipe
from lsegment.pipeline.stage import Item
from lsegment.selection.dsa.canvas import Canvas
from lsegment.storage.models import ModelFolder
from lsegment.team import Team


def training_for(size, epochs, team=None, classes=3):
    settings = GenerativeSettings(
        size=size, checkpoint_seconds=0, decoder={"epochs": epochs, "batch_size": 16}
    )
    dataset, index = open_source(str(SCENES), load_recipe("shapes"))
    items = CutFrames(dataset, CATEGORIES, settings)(list(map(Item, index.records(24))))
    crops, labels = (
        torch.from_numpy(np.concatenate([i.payload[key] for i in items])) for key in ("crop", "label")
    )
    return DecoderTraining(
        crops[labels < classes], labels[labels < classes], classes, settings, 0, team or Team()
    )


def drawn(fitter, label, frame, colour):
    code = fitter.decoder.starts[label, :1].numpy()
    patch = place(fitter.pictures([label], code, colour)[0], frame, (120, 120))
    image = np.zeros((120, 120, 3), dtype=np.uint8)
    image[patch.window] = patch.colours * patch.support[..., None]
    return image


def fit_in(fitter, canvas, box):
    """The best label, and its fit."""
    staged = fitter.stage([canvas.view(box)])
    [errors], [codes] = fitter.best_starts(staged, box[None])
    return fitter.fit(staged, [Start(errors.argmin(), codes[errors.argmin()], box, box)], canvas.brightness)[
        0
    ]


def test_the_thesis_size_has_one_decoder_of_section_3_8_for_each_class():
    decoder = Decoder(DECODER_SIZES["thesis"], 3)
    assert sum(p.numel() for p in decoder.parameters()) == 3 * (11 * 300 + 301 * 7500)
    codes, labels = torch.randn(4, 2, 10), torch.tensor([2, 0, 2, 1])
    for colour, code, label in zip(decoder(codes, labels)[0], codes, labels, strict=True):
        torch.testing.assert_close(colour.flatten(1), decoder.networks[label](code).sigmoid())


@pytest.mark.parametrize("size", DECODER_SIZES)
def test_training_lowers_the_loss_and_gives_a_decoder_that_fits_its_own_drawings(size):
    training = training_for(size, 25)
    training.run()
    first, last = training.history[0], training.history[-1]
    assert last["training"] < first["training"] / 3 and last["validation"] < first["validation"] / 2
    fitter, frame = Fitter(training.decoder.eval(), FitSettings(), "cpu"), np.array([60.0, 60, 60, 0])
    tint = np.eye(3)[None] if size == "thesis" else np.array([[[1.5], [0.8], [0.3]]])
    fit = fit_in(fitter, Canvas(drawn(fitter, 2, frame, tint)), frame + np.array([2, -2, 0, 0]))
    assert fit.label == 2 and np.abs(fit.frame - frame)[:2].max() < 1.5


def test_a_resumed_training_ends_where_an_unbroken_one_does():
    class Keeper(Team):
        def __init__(self, states=()):
            self.states = list(states)

        def checkpoint(self, state):
            self.states.append(copy.deepcopy(state))

        def restore(self):
            return self.states.pop() if self.states else None

    whole = training_for("small", 4, keeper := Keeper())
    whole.run()
    resumed = training_for("small", 4, Keeper(keeper.states[1:2]))
    assert len(resumed.history) == 2
    resumed.run()
    np.testing.assert_equal(resumed.decoder.to_arrays(), whole.decoder.to_arrays())


@pytest.mark.parametrize("rotation", [True, False])
def test_a_fit_finds_the_shift_and_the_turn_of_a_cone_and_its_hidden_half(rotation):
    decoder = Decoder.of(ModelFolder.open("shapes-decoder", "generative"))
    fitter, frame = (
        Fitter(decoder, FitSettings(steps=12, rotation=rotation), "cpu"),
        np.array([60.0, 60, 64, 0.3]),
    )
    cone = drawn(fitter, 9, frame, np.array([[[1.2], [0.6], [0.9]]]))
    in_front = place(np.full((8, 8, 4), 255, dtype=np.uint8), np.array([85.0, 85, 50, 0]), (120, 120))
    image = cone.copy()
    image[in_front.window] = 255
    canvas = Canvas(image)
    canvas.paint([in_front])
    fit = fit_in(fitter, canvas, np.array([62.0, 58, 60, 0]))
    assert fit.label == 9 and (fit.frame[3] > 0.1 if rotation else fit.frame[3] == 0)
    patch, whole = place(fit.picture, fit.frame, (120, 120)), np.zeros((120, 120), dtype=bool)
    whole[patch.window] = patch.support
    assert (whole & cone.any(axis=2)).sum() / (whole | cone.any(axis=2)).sum() > (0.93 if rotation else 0.75)

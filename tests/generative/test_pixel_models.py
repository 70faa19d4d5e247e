import copy
import math

import numpy as np
import pytest
import torch

from lsegment.errors import InputError
from lsegment.generative.contexts import BACKGROUND_LABEL, Square, training_crops
from lsegment.generative.diagnostics import diagnose
from lsegment.generative.flows import ClassPriors
from lsegment.generative.models import LatentModel, masked_log_likelihood
from lsegment.generative.settings import SIZES, GenerativeSettings
from lsegment.generative.training import Crops, Training
from lsegment.storage import models
from lsegment.structures import Mask, Panoptic
from lsegment.team import Team
from tests.support import THINGS, random_scene


@pytest.mark.parametrize(("kind", "count"), [("vae", 38_275_843), ("glf", 38_210_243)])
def test_the_thesis_autoencoders_have_the_thesis_parameter_counts(kind, count):
    model = LatentModel(SIZES["thesis"], kind, 1)
    networks = (model.encoder, model.decoder)
    assert sum(p.numel() for network in networks for p in network.parameters()) == count


@pytest.mark.parametrize("embedding", [0, 4])
def test_a_flows_jacobian_is_autograds_and_depends_on_the_class(embedding):
    torch.manual_seed(0)
    priors = ClassPriors(SIZES["small"].model_copy(update={"latent": 6, "class_embedding": embedding}), 2, 3)
    for parameter in priors.parameters():
        torch.nn.init.normal_(parameter, std=0.15)
    priors.standardise_like(3 * torch.randn(50, 6) + 1)
    z, seen = torch.randn(6), set()
    for label in torch.arange(3)[:, None]:
        jacobian = torch.autograd.functional.jacobian(
            lambda z, c=label: priors.to_noise(z[None, None], c)[0][0, 0], z
        )
        log_jacobian = priors.to_noise(z[None, None], label)[1].item()
        assert log_jacobian == pytest.approx(torch.linalg.slogdet(jacobian)[1].item(), abs=1e-4)
        seen.add(log_jacobian)
    assert len(seen) == 3


def test_under_an_untrained_flow_the_latent_terms_are_minus_the_kl_of_equation_4_15():
    torch.manual_seed(0)
    mean, log_deviation = torch.randn(2, 64), 0.3 * torch.randn(2, 64)
    terms = LatentModel(SIZES["small"], "vae", 1).latent_terms(
        mean, log_deviation, torch.zeros(2).long(), torch.randn(20000, 64)
    )
    posterior, prior = (
        torch.distributions.Normal(mean, log_deviation.exp()),
        torch.distributions.Normal(0.0, 1.0),
    )
    assert (-sum(terms.values())).tolist() == pytest.approx(
        torch.distributions.kl_divergence(posterior, prior).sum(1).tolist(), abs=0.3
    )


def test_equation_4_18_heeds_the_masked_pixels_alone():
    images, masks = torch.full((1, 3, 4, 4), 0.5), torch.zeros(1, 1, 4, 4)
    masks[..., 0] = 1
    reconstructions = torch.where(masks.bool(), images + 0.1, torch.rand(1, 3, 4, 4))
    expected = -48 / 2 * math.log(2 * math.pi * 0.05**2) - 200 * 48 * 0.01
    assert masked_log_likelihood(images, reconstructions, masks, 0.05).item() == pytest.approx(
        expected, abs=1e-3
    )


def test_a_context_holds_the_box_and_the_mask():
    mask = Mask.from_array(np.ones((4, 10), bool), (50, 50), (20, 1))
    assert Square.around(mask, [18.5, 2, 25, 4]) == (18, -3, 12)
    assert not Square(18, -3, 12).inside((50, 50)) and Square(38, 0, 12).inside((50, 50))


def crops_of(seeds, settings):
    made = []
    for seed in seeds:
        pixels, id_map, true_ids, _ = random_scene(seed)
        truth = Panoptic.from_map(id_map, np.arange(1, 5), np.array(true_ids)).without_empty()
        made.append(training_crops(pixels, truth, THINGS, settings, np.random.default_rng(seed)))
    pixels, labels = (
        torch.from_numpy(np.concatenate([each[key] for each in made])) for key in ("crop", "label")
    )
    background = labels == BACKGROUND_LABEL
    return {
        "objects": Crops(pixels[~background], labels[~background]),
        "background": Crops(pixels[background], labels[background] * 0),
    }


class Keeping(Team):
    def __init__(self, state=None):
        self.states, self.state = [], state

    def checkpoint(self, state):
        self.states.append(copy.deepcopy(state))

    def restore(self):
        return self.state


def train(settings, team, images=8):
    training = Training(settings, len(THINGS), 0, team)
    training.run(crops_of(range(images), settings), crops_of(range(100, 104), settings))
    return training


def test_a_resumed_training_ends_with_the_weights_of_an_unbroken_one():
    settings, team = GenerativeSettings(epochs=2, batch_size=8, checkpoint_seconds=0), Keeping()
    unbroken = train(settings, team).models.state_dict()
    assert len(team.states) == 12
    for state in (team.states[2], team.states[8]):
        resumed = train(settings, Keeping(state)).models.state_dict()
        assert all(torch.equal(unbroken[name], resumed[name]) for name in unbroken)


def test_glfs_second_stage_leaves_the_autoencoder_alone():
    team = Keeping()
    train(GenerativeSettings(kinds=["glf"], epochs=2, batch_size=8, checkpoint_seconds=0), team)
    first, second = (state["models"] for state in team.states[2:4])
    changed = {name.split(".")[2] for name in first if not torch.equal(first[name], second[name])}
    assert changed == {"priors"}


def test_training_stops_when_validation_does_not_gain():
    settings = GenerativeSettings(
        kinds=["glf"], epochs=50, patience=2, flow_learning_rate=1e-30, learning_rate=0.5
    )
    history = train(settings, Team(), images=2).state["history"]
    assert [row["epoch"] for row in history if row["stage"] == "glf objects flow"] == [1, 2, 3]


def test_a_trained_model_tells_objects_from_background():
    settings = GenerativeSettings(kinds=["glf"], epochs=12, batch_size=8)
    model = train(settings, Team(), images=16).kinds["glf"]
    tables = diagnose(model, crops_of(range(200, 210), settings), [c.name for c in THINGS], 0.05, "cpu")
    labels = tables["labels"]
    assert all(labels[c.name][c.name] > labels["background"][c.name] for c in THINGS)
    assert labels["background"]["background"] > labels["car"]["background"]
    parts = tables["parts"]["car"]
    assert parts["objective"] == pytest.approx(parts["recon_ll"] + parts["gauss_ll"] + parts["log_jacob"])


def test_a_damaged_or_wrong_model_folder_is_refused(tmp_path):
    models.ModelFolder.write(str(tmp_path), "generative", {}, {"glf": {"a": np.ones(3)}})
    with pytest.raises(InputError, match="one from `lsegment train selector` is needed"):
        models.ModelFolder.open(str(tmp_path), "selector")
    (tmp_path / "glf.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"glf\.safetensors: damaged"):
        models.ModelFolder.open(str(tmp_path), "generative")


def test_the_shipped_weights_keep_to_their_budget():
    def size(folder):
        return sum(file.stat().st_size for file in folder.rglob("*.safetensors"))

    assert 0 < size(models.SHIPPED / "coco-generative") <= 14e6
    assert size(models.SHIPPED) <= 30e6

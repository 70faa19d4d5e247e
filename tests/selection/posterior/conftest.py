import io

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from lsegment.generative.backbone import Backbone
from lsegment.selection.posterior.example import Example
from lsegment.selection.posterior.fitting import Fitting
from lsegment.selection.posterior.selector import Posterior
from lsegment.selection.posterior.settings import (
    PosteriorSettings,
    SelectorTrainingSettings,
    resolve_backbone,
)
from lsegment.structures import Panoptic
from lsegment.team import Team
from tests.support import THINGS, random_scene


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dinov2")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=4
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    return resolve_backbone(str(folder))


@pytest.fixture(scope="session")
def examples(tiny_backbone):
    """The first 30 are fitted on."""
    network, made = Backbone(tiny_backbone, 108, "fp32", "cpu"), []
    for seed in range(50):
        pixels, id_map, true_ids, found = random_scene(seed)
        Image.fromarray(pixels).save(data := io.BytesIO(), "PNG")
        truth = Panoptic.from_map(id_map, np.arange(1, len(true_ids) + 1), np.array(true_ids))
        made.append(Example(data.getvalue(), found, truth, network(pixels)))
    return made


@pytest.fixture(scope="session")
def fitted(examples, tiny_backbone, tmp_path_factory):
    settings = SelectorTrainingSettings(patches=108, refiner_steps=50, scorer_steps=120)
    fitting = Fitting(examples[:30], THINGS, settings, 0, Team())
    fitting.run()
    folder = fitting.write(str(tmp_path_factory.mktemp("model")), tiny_backbone, {"detector": "ellipses"})
    return Posterior(PosteriorSettings(model=folder.path, precision="fp32"), THINGS)

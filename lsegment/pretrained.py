"""Loading and running transformers models. Importing this imports torch."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers

from lsegment import devices
from lsegment.errors import InputError, describe
from lsegment.hub import HubModel
from lsegment.pixels import channels_first, proportioned, resized
from lsegment.structures import Size

MAX_MISSING = 0.05


@contextmanager
def _quietly(model: HubModel) -> Iterator[None]:
    """Without transformers' bars and reports, and with any failure as one line."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot load {model.folder or model.name}: {describe(error)[:300]}") from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def load_network(model: HubModel, class_name: str) -> Any:
    """In fp32 on the CPU, for inference. No code from the model's folder is run."""
    with _quietly(model):
        network, report = getattr(transformers, class_name).from_pretrained(
            model.path(),
            dtype=torch.float32,
            local_files_only=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        problem = f"{model.name}: its weights lack {len(missing)} tensors, such as {missing[0]}"
        # Some published models leave out a layer or two that never runs.
        if len(missing) > MAX_MISSING * len(network.state_dict()):
            raise InputError(problem)
        warnings.warn(problem, stacklevel=2)
    return network.eval().requires_grad_(False)


def load_processor(model: HubModel) -> Any:
    with _quietly(model):
        return transformers.AutoImageProcessor.from_pretrained(
            model.path(), local_files_only=True, trust_remote_code=False
        )


class Pretrained:
    """A network with its own image processor."""

    def __init__(self, model: HubModel, class_name: str, precision: devices.Precision, device: str) -> None:
        self.network = load_network(model, class_name).to(device)
        self.processor = load_processor(model)
        self.precision = precision
        self.device = device

    def set_sides(self, short: int | None, long: int | None) -> None:
        """Change the size that images are scaled to. A model with a fixed input size keeps its shape."""
        if short is None and long is None:
            return
        size = {key: value for key, value in dict(self.processor.size).items() if value}
        if "height" in size:
            scale = min(
                side / pick(size.values()) for side, pick in ((short, min), (long, max)) if side is not None
            )
            size = {key: max(32, round(value * scale / 32) * 32) for key, value in size.items()}
        else:
            short = short or size.get("shortest_edge") or min(size.values())
            size = {"shortest_edge": short, "longest_edge": long or max(short, *size.values())}
        self.processor.size = transformers.image_utils.SizeDict(**size)

    @torch.inference_mode()
    def run(self, pixels: np.ndarray, size: Size | None = None) -> Any:
        """The outputs for one (height, width, 3) uint8 RGB image, with top-level tensors in fp32.

        The image is scaled to `size` if that is given, else as the processor sees fit.
        """
        image = channels_first(proportioned(pixels), self.device)
        inputs: Mapping[str, Any] = self.processor(
            images=[resized(image, size) if size else image],
            input_data_format="channels_first",
            return_tensors="pt",
            **({"do_resize": False} if size else {}),
        )
        with devices.autocast(self.device, self.precision):
            outputs = self.network(
                **{
                    key: inputs[key].to(self.device)
                    for key in ("pixel_values", "pixel_mask")
                    if key in inputs
                }
            )
        for key, value in list(outputs.items()):
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                outputs[key] = value.float()
        return outputs

"""Put the default models in the hub's cache. Tests that need one that cannot be had are skipped."""

from lsegment import hub
from lsegment.errors import InputError

for name in ("facebook/detr-resnet-50", "facebook/sam-vit-base", "facebook/dinov2-small"):
    try:
        hub.resolve(name)
    except InputError as error:
        print(error)

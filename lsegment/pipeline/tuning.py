from lsegment.settings import Settings


class TuneSettings(Settings):
    pass

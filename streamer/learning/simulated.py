"""A model of the simulator's organisms, for the demo."""

from streamer.base.records import Image
from streamer.classifier import file
from streamer.classifier.file import Domain, ModelFile
from streamer.classifier.model import Model
from streamer.imaging.background import Background
from streamer.imaging.deinterlace import full_height
from streamer.imaging.detect import BlobDetector
from streamer.learning import fit
from streamer.learning.dataset import prepare
from streamer.learning.labelled import Labelled
from streamer.learning.recipe import Recipe
from streamer.sources.drawings import KINDS
from streamer.sources.simulator import HEIGHT, WIDTH, Simulator


def simulated_crops(per_kind: int, seed: int) -> Labelled:
    """Crops as the detector cuts them from single fields."""
    simulator, detector, labelled = Simulator(0, seed=seed), BlobDetector((HEIGHT, WIDTH)), Labelled()

    def field(kinds: list[str], parity: int) -> Image:
        return full_height(simulator.exposure(kinds)[0][parity::2], parity, HEIGHT)

    ground = Background([field([], 0) for _ in range(5)])
    for kind in KINDS:
        for number in range(-(-per_kind // 4)):
            for blob in detector.find(field([kind] * 4, number % 2), ground.image, ground.threshold):
                labelled.crops.append(blob.crop)
                labelled.labels.append(kind)
    return labelled


def demo_model() -> Model:
    network = file.read(file.SHIPPED)[file.NETWORK]
    recipe = Recipe(prototypes=20, network=network, domain=Domain("simulated VPR"), variants=0.5)
    return Model(ModelFile(fit.train(prepare(simulated_crops(80, seed=1)), recipe).model, "demo"))

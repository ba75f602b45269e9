"""Trains the shipped `flowcam` model from the public LifeWatch set. It needs PyTorch.

DATA is the `data` folder of github.com/ai4os-hub/phyto-plankton-classification at commit cbff33c4.
Every image that the publisher lists for validation or testing is left out.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from streamer.classifier.file import Domain
from streamer.imaging.decode import crop_pixels
from streamer.learning import export_network, fit, split
from streamer.learning.dataset import prepare
from streamer.learning.evaluate import label_scores
from streamer.learning.labelled import Labelled
from streamer.learning.learn import learn
from streamer.learning.network import Classifier, Network
from streamer.learning.recipe import Recipe

CREDIT = (
    "Trained on the LifeWatch FlowCam training set, CC BY 4.0, doi:10.5281/zenodo.10554845: "
    "Decrop, Lagaisse, Jonas, Muyle, Amadei Martinez and Deneudt, Flanders Marine Institute (VLIZ), 2024."
)
# The set does not state its pixel size. Other FlowCams at 4X have 1.4 to 1.8 µm, at 10X about 0.55.
DOMAIN = Domain("FlowCam VS-4", "4X", um_per_px=(1.0, 2.4), size_um=(55, 300), fixation="Lugol")


def read_training_set(data: Path) -> Labelled:
    lists = ((data / "dataset_files" / name).read_text().splitlines() for name in ("val.txt", "test.txt"))
    listed = {line.rsplit(" ", 1)[0] for lines in lists for line in lines}
    names = sorted(path.relative_to(data / "images").as_posix() for path in data.glob("images/*/*.jpg"))
    names = [name for name in names if name not in listed]
    crops = [crop_pixels((data / "images" / name).read_bytes()) for name in tqdm(names, "Reading", disable=None)]
    return Labelled(crops, [name.split("/")[0] for name in names])


def read_worms(data: Path) -> dict[str, int]:
    names, ids = ((data / "dataset_files" / name).read_text().splitlines() for name in ("classes.txt", "aphia_ids.txt"))
    pairs = zip(names, ids, strict=True)
    return {
        name.strip().translate(str.maketrans(" /:", "_+-")): int(number)
        for name, number in pairs
        if number.strip().isdecimal()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("streamer/classifier/flowcam.model"))
    parser.add_argument("--checkpoint", type=Path, default=Path("flowcam.checkpoint"), help="to go on after a stop")
    parser.add_argument("--steps", type=int, default=27_000)
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)

    data = prepare(read_training_set(args.data))
    unseen = split.held_out(data.crops, data.labels, share=0.08, most=250)
    seen = data.take(np.flatnonzero(~unseen))
    torch.manual_seed(0)
    model = Classifier(Network(), len(data.classes))
    learn(model, seen.crops, seen.shapes, seen.labels, args.steps, checkpoint=args.checkpoint)
    recipe = Recipe(
        network=export_network.to_onnx(model.network, seen.crops, seen.shapes),
        weights=export_network.save_weights(model.network),
        domain=DOMAIN,
        worms=read_worms(args.data),
        credit=CREDIT,
        fill_rows=76_000,
        unknown_share=0.07,
        refit=False,
        curated=True,
        pictures=False,
    )
    trained = fit.train(data, recipe, unseen)
    args.out.write_bytes(trained.model)
    scores = label_scores(trained.truth.tolist(), trained.guess.tolist())
    print(f"{scores['images']} validation images: accuracy {scores['accuracy']}, macro-F1 {scores['macro_f1']}")


if __name__ == "__main__":
    main()

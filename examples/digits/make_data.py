"""Write train.csv and test.csv from the handwritten digits that scikit-learn bundles."""

import csv
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, test = train_test_split(
        range(len(labels)), test_size=0.2, stratify=labels, random_state=0
    )
    header = ["name", *(f"pixel_{y}_{x}" for y in range(8) for x in range(8)), "label"]
    for name, rows in (("train.csv", train), ("test.csv", test)):
        with Path(__file__).with_name(name).open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(header)
            for row in rows:
                writer.writerow([f"digit-{row:04}", *map(int, pixels[row]), int(labels[row])])


if __name__ == "__main__":
    main()

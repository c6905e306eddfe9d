"""Measures which product fields help a judge on ESCI, by training on half of its queries and testing on the rest.

python -m benchmarks.product_text --data ../shared/data/esci_rich
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.stats import spearmanr

from benchmarks.label_curves import examples_of, kappa, preset_stage, probabilities, trained
from benchmarks.projects import EXAMPLE
from relcascade.cascade.bounds import standard_error
from relcascade.config.data import Template
from relcascade.config.settings import load_settings
from relcascade.models.text import product_text
from relcascade.scale import Scale

TEMPLATES = ("{title}", "{title}. {brand}, {color}", "{title}. {category}", "{title}. {bullet_points}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--templates", nargs="+", default=TEMPLATES)
    arguments = parser.parse_args()
    rows = pd.read_csv(arguments.data / "labels.csv").merge(pd.read_parquet(arguments.data / "products.parquet"))
    rows["category"] = rows["category"].map(", ".join)
    scale, stage = Scale(names=tuple("ICSE")), preset_stage("small")
    grades, queries = rows["grade"].map(scale.grade).to_numpy(), pd.factorize(rows["query"], sort=True)[0]
    tests = queries % 2 == 1
    truth = grades[tests]
    print(f"The commonest grade has {np.bincount(truth).max() / len(truth):.3f} of the {len(truth):,} test labels.")
    errors = []
    for text in arguments.templates:
        template = Template(product=text)
        settings = load_settings(EXAMPLE).model_copy(update={"scale": scale, "template": template})
        products = product_text(template, {name: pa.array(rows[name]) for name in template.fields}).to_pandas()
        examples = examples_of(rows["query"], products, grades, scale.size)
        with trained(settings, stage, examples[~tests]) as scorer:
            predicted = probabilities(scorer, examples := examples[tests])
        expected, likeliest = predicted @ np.arange(scale.size), predicted.argmax(axis=1)
        errors.append((expected - truth) ** 2)
        change = errors[-1] - errors[0]
        print(
            f"{text}: accuracy {(likeliest == truth).mean():.3f}, kappa {kappa(likeliest, examples):.3f}, "
            f"rank correlation {spearmanr(expected, truth)[0]:.3f}, squared error {errors[-1].mean():.3f} "
            f"({change.mean():+.3f} +- {1.96 * standard_error(change, queries[tests]):.3f})",
            flush=True,
        )


if __name__ == "__main__":
    main()

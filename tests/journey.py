"""A generated shop with two tiny stages under the paper's rule, for the tests that act as a user would."""

import json

from relcascade.demo.generate import write_shop
from tests.kit import JAVA_OPTIONS, TINY_DATA, tiny_model

SETTINGS = """
spark.master = "local[1]"
sources.results = { path = "search_log.parquet", columns = { ranker = "ranker" } }
sources.products = { path = "products.parquet" }
routing.margin = 0.5
checks.max_calibration_age_days = 1e-6
alerts = { email = ["team@example.com"], apprise_connection = "hook" }

[[stages]]
name = "encoder"
model = "./bert"
threshold = 0.5
match_marks = true
training = { epochs = 2, learning_rate = 1e-2 }

[[stages]]
name = "large"
model = "./llama"
threshold = 0.3
training = { learning_rate = 1e-2 }
"""


def write_project(parent):
    folder = parent / "my shop's caf\u00e9"
    write_shop(folder, rated_queries=300, logged_queries=20)
    conf = TINY_DATA | {"spark.driver.extraJavaOptions": JAVA_OPTIONS}
    lines = "".join(f"spark.conf.{json.dumps(key)} = {json.dumps(value)}\n" for key, value in conf.items())
    (folder / "relcascade.toml").write_text(lines + SETTINGS)
    for architecture in ("bert", "llama"):
        tiny_model(folder / architecture, architecture)
    return folder

"""Settings for the daily run: budget, metrics, checks, alerts, storage, Spark and Airflow."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from relcascade.config.values import CatalogUri, Folder, FolderOrUrl, Identifier, Share, SparkConf
from relcascade.section import Section

# Users choose whether each of these checks blocks or warns. Any other check detects a broken run, and always blocks.
ConfigurableCheck = Literal[
    "source_delay_hours",
    "volume_ratio",
    "volume_growth",
    "rejected_share",
    "unreadable_rows",
    "unreadable_share",
    "not_found_share",
    "blank_title_share",
    "markup_rise",
    "title_length_shift",
    "truncated_share",
    "over_budget_share",
    "capped_share",
    "grade_mix_shift",
    "exit_share_shift",
    "confidence_shift",
    "ndcg_drop",
    "audited_accuracy",
    "calibration_age_days",
    "hours_to_publish",
]
_BLOCK_BY_DEFAULT = ("volume_ratio", "rejected_share", "unreadable_share", "markup_rise", "grade_mix_shift")


class Scoring(Section):
    chunk_rows: PositiveInt = 500_000
    cache_days: PositiveInt = 180


class Budget(Section):
    max_cost: PositiveFloat | None = None
    top_k: PositiveInt | None = None
    query_share: float = Field(1, gt=0, le=1)


class Metrics(Section):
    k: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = Field((10,), min_length=1)
    gain: Literal["exponential", "linear"] = "exponential"
    defect_grade: int = Field(0, ge=0)
    relevant_grade: PositiveInt | None = None

    def lowest_relevant_grade(self, grades: int) -> int:
        """`grades` is the size of the scale. The default is the first grade above its middle."""
        return self.relevant_grade or (grades + 1) // 2


class Checks(Section):
    max_source_delay_hours: PositiveFloat = 3
    min_volume_ratio: Share = 0.6
    max_volume_growth: float = Field(1.7, ge=1)
    max_rejected_share: Share = 0.5
    max_unreadable_rows: NonNegativeInt = 0
    max_unreadable_share: Share = 0.05
    max_not_found_share: Share = 0.05
    max_blank_title_share: Share = 0.02
    max_markup_rise: Share = 0.05
    max_title_length_shift: NonNegativeFloat = 0.15
    max_unscored_share: Share = 0.01
    max_truncated_share: Share = 0.2
    max_over_budget_share: Share = 0
    max_capped_share: Share = 0
    max_grade_mix_shift: Share = 0.1
    max_exit_share_shift: Share = 0.1
    max_confidence_shift: Share = 0.05
    max_ndcg_drop: Share = 0.02
    max_calibration_age_days: PositiveFloat = 120
    max_hours_to_publish: PositiveFloat = 12
    block: tuple[ConfigurableCheck, ...] = ()
    warn: tuple[ConfigurableCheck, ...] = ()

    @model_validator(mode="after")
    def _block_and_warn_differ(self) -> Self:
        if both := set(self.block) & set(self.warn):
            raise ValueError(f"{min(both)} is in both block and warn: remove it from one")
        return self

    def blocks(self, check: ConfigurableCheck) -> bool:
        return check in (*_BLOCK_BY_DEFAULT, *self.block) and check not in self.warn


class Alerts(Section):
    email: tuple[Annotated[str, Field(pattern=r"^[^@\s]+@[^@\s]+$")], ...] = ()
    smtp_connection: str = "smtp_default"
    apprise_connection: str | None = None

    @property
    def connections(self) -> dict[str, str]:
        """The Airflow connection of each channel that is in use."""
        channels = {"email": self.smtp_connection if self.email else None, "apprise": self.apprise_connection}
        return {channel: connection for channel, connection in channels.items() if connection}


class Storage(Section):
    catalog: str | None = None
    catalog_uri: CatalogUri | None = None
    namespace: Identifier = "relcascade"
    warehouse: FolderOrUrl = "warehouse"
    models: Folder = "models"
    releases: FolderOrUrl = "releases"
    logs: Folder = "logs"
    reports: Folder = "reports"
    keep_days: PositiveInt = 7

    @model_validator(mode="after")
    def _has_one_catalog(self) -> Self:
        if self.catalog and self.catalog_uri:
            raise ValueError("set catalog or catalog_uri, not both")
        if "://" in self.warehouse and not (self.catalog_uri and self.warehouse.startswith("s3://")):
            raise ValueError("warehouse may be a URL only on s3://, with catalog_uri; for other stores, set catalog")
        return self


class Spark(Section):
    master: str = "local[*]"
    packages: tuple[str, ...] = (
        "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
        "org.xerial:sqlite-jdbc:3.54.1.0",
    )
    conf: SparkConf = {}
    secrets: dict[str, str] = {}


class Airflow(Section):
    grace_hours: NonNegativeFloat = 2
    wait_hours: PositiveFloat = 24
    pool: str = "default_pool"

"""Every threshold of the tracker, declared once. Validation, the schema and the reference page come from here."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_POLYGONS = 200
MAX_VERTICES = 500

Aggregate = Literal[
    "mean", "median", "gmean", "gmean+mean", "mean-worst", "median-worst", "geometric-median",
    "euclidean-corner", "manhattan-corner", "mahalanobis-corner",
    "euclidean-homography", "manhattan-homography", "mahalanobis-homography",
]  # fmt: skip


def _rising(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] > limits[1]:
        raise ValueError("write the lower limit first")
    return limits


Fraction = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=0.1, le=10)]
Range = Annotated[tuple[Factor, Factor], AfterValidator(_rising)]
Outline = Annotated[list[tuple[Fraction, Fraction]], Field(min_length=3, max_length=MAX_VERTICES)]


def key(default: Any, effect: str, low: float | None = None, high: float | None = None) -> Any:
    """A key with its default, a sentence on its effect, and its range."""
    return Field(default, description=effect, ge=low, le=high)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class TrackingSettings(Section):
    tolerance_px: float = key(3, "The corner error that `TRACKING` and `confidence` speak of.", 0.05, 1000)
    drift_limit_px: float = key(20, "Drift since the last acknowledgement that raises `DRIFT_LIMIT`.", 0.1, 10000)
    knock_px: float = key(8, "A sudden move of this size that lasts raises `KNOCK`.", 0.5, 10000)
    max_error: float = key(0.04, "An error bound above this share of the picture's long side is no answer.", 0.001, 0.5)
    audit_interval_s: float = key(15, "How often features, phase and light check a steady track.", 0.1, 3600)
    search_interval_s: float = key(8, "The longest wait between searches while the track is lost.", 0.1, 3600)
    max_gap_s: float = key(5, "Frames further apart than this are single pictures, each searched afresh.", 0.1, 3600)
    lens_misfit: float = key(0, "Error added per pixel moved from the anchor, as for a drone over hills.", 0, 0.5)


class Thresholds(Section):
    phase_response: float = key(0.03, "Phase correlation passes above this peak.", 0, 1)
    inlier_ratio: float = key(0.5, "Features pass when more than this share of matches agree.", 0, 1)
    flow_consistency: float = key(0.6, "Flow passes when more than this share of static landmarks agree.", 0, 1)
    coverage: float = key(0.7, "Support that spans less of its usual width or height is `low_coverage`.", 0, 1)
    photometric: float = key(0.6, "Histogram correlation with the anchor below which the light has changed.", 0, 1)


class LandmarkSettings(Section):
    count: int = key(220, "Patches in a full reading. Its time grows with them.", 60, 2000)
    min_correlation: float = key(0.5, "A patch that correlates less with its anchor is unmatched.", 0.1, 0.95)
    min_agreeing: int = key(15, "Landmarks that must agree on a fit.", 8, 500)
    learning_rate: float = key(0.15, "How fast the static weights follow each landmark's unrest.", 0.001, 1)
    reading_interval_s: float = key(5, "On a calm scene, the time between readings of every patch; 0 is always.", 0, 10)
    doubt_ratio: float = key(0.75, "Search when support falls below this share of its recent level.", 0.1, 0.99)


class FeatureSettings(Section):
    count: int = key(1200, "ORB keypoints per picture.", 50, 10000)
    scale_factor: float = key(1.2, "The step between ORB's pyramid levels.", 1.05, 2)
    ratio_test: float = key(0.75, "A match must be this much nearer than the second best.", 0.1, 1)
    ransac_px: float = key(3.0, "The inlier distance, in the 640 px picture that features work on.", 0.2, 20)
    min_matches: int = key(12, "With fewer matches, features abstain.", 4, 1000)


class StructureSettings(Section):
    max_roll_deg: float = key(9, "The search tries turns up to this far either way.", 0, 45)
    peak_deviations: float = key(4, "A tile's peak counts when it stands this far above chance.", 2, 20)
    min_evidence: float = key(
        2.5, "Certain tiles' worth of agreement needed at the last pose; twice it elsewhere.", 1, 50
    )
    rival_ratio: float = key(0.6, "Another peak this strong, such as the next crop row, must be ruled out.", 0.1, 1)


class QualitySettings(Section):
    min_detail: float = key(1.2, "Grey levels of detail that a reference or an anchor needs.", 0, 50)
    dark_level: float = key(35, "A picture with no detail is `dark` below this mean, else `obscured`.", 0, 255)
    dirty_share: float = key(0.25, "Blur over this share of the scene, with the rest sharp, is `dirty_lens`.", 0.01, 1)
    bend_px: float = key(1.0, "Rows bent by more than this, scaled to 1920 px, are `rolling_shutter`.", 0.1, 100)
    find_captions: bool = key(True, "Find captions and whatever else is fixed to the sensor, and ignore them.")


class AnchorSettings(Section):
    max_shift_px: float = key(50, "Change anchor when the picture's centre has moved this far from it.", 1, 10000)
    min_inlier_ratio: float = key(0.6, "Add an anchor when each keeps less than this share of its support.", 0, 1)
    min_valid_ratio: float = key(0.9, "Change anchor when less than this share of it is in view.", 0, 1)
    max_age_hours: float = key(24, "Add an anchor when the newest is this old.", 0.001, 100000)
    check_interval_hours: float = key(24, "How often the anchor's features are counted.", 0.001, 100000)
    min_feature_ratio: float = key(0.1, "That check adds an anchor if fewer match, or they lack coverage.", 0, 1)
    max_count: int = key(12, "Anchors kept per epoch. The most redundant goes; the first never does.", 3, 64)
    max_per_day: float = key(4, "The long-run limit on new anchors, which spares the SD card.", 0.1, 100000)
    provisional_after_s: float = key(30, "A clear view that matches nothing for this long gets an anchor.", 0, 1e6)


class EnsembleSettings(Section):
    enabled: bool = key(True, "Ask the network when a search fails, or leaves the corners open.")
    members: int = key(10, "Pairs in the batch: the original and its colour-perturbed copies.", 1, 64)
    aggregate: Aggregate = key("median", "How the members' corners become one answer.")
    passes: int = key(3, "The most refinement passes; each is one inference call.", 1, 8)
    gamma: Range = key((0.5, 2.0), "The range of the members' gamma.")
    brightness: Range = key((0.5, 1.5), "The range of the members' brightness.")
    tone: Range = key((0.8, 1.2), "The range of the members' gain per channel.")
    seed: int = key(0, "Seeds the perturbations.", 0, 2**32)
    interval_s: float = key(30, "The long-run wait between fallbacks.", 0, 86400)


class LensSettings(Section):
    field_of_view_deg: float | None = key(None, "Across the picture, from the data sheet. It is a hint.", 1, 220)
    calibration: Path | None = key(None, "A file with OpenCV's camera matrix and distortion, plain or fisheye.")


class Masks(Section):
    sensor: list[Outline] = Field([], max_length=MAX_POLYGONS, description="Ignored, and fixed to the frame.")
    scene: list[Outline] = Field([], max_length=MAX_POLYGONS, description="Ignored, and fixed to the reference.")
    include: list[Outline] = Field([], max_length=MAX_POLYGONS, description="The only parts of the reference to use.")


class Settings(Section):
    tracking: TrackingSettings = TrackingSettings()
    thresholds: Thresholds = Thresholds()
    landmarks: LandmarkSettings = LandmarkSettings()
    features: FeatureSettings = FeatureSettings()
    structure: StructureSettings = StructureSettings()
    quality: QualitySettings = QualitySettings()
    anchors: AnchorSettings = AnchorSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    lens: LensSettings = LensSettings()
    masks: Masks = Masks()

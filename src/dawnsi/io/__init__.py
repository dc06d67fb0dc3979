"""Signal files, model files, and writes that lose nothing."""

from dawnsi.io.datasets import DATASETS, read_dataset
from dawnsi.io.model_file import read_model, write_model
from dawnsi.io.output import check_file, check_folder, new_file, new_folder
from dawnsi.io.reading import OVERVIEW, SUMMARY, read_matrix, read_one, read_signals, split_key
from dawnsi.io.signal import Signal, SpatialMetadata, in_usual_order
from dawnsi.io.writing import format_of, result_suffix, write_array, write_json

__all__ = [
    "DATASETS",
    "OVERVIEW",
    "SUMMARY",
    "Signal",
    "SpatialMetadata",
    "check_file",
    "check_folder",
    "format_of",
    "in_usual_order",
    "new_file",
    "new_folder",
    "read_dataset",
    "read_matrix",
    "read_model",
    "read_one",
    "read_signals",
    "result_suffix",
    "split_key",
    "write_array",
    "write_json",
    "write_model",
]

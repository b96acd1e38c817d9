"""Export to ONNX: record a model with symbols for its free sizes, and translate that."""

from lazulite.export.exporting import export_onnx as export_onnx
from lazulite.export.nodes import ExportError as ExportError

"""Converts an export to a LiteRT (TensorFlow Lite) model of builtin operations."""

import os
import re
from pathlib import Path

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import convert, schema_py_generated
from tensorflow.lite.tools import flatbuffer_utils

from tfq_policies.errors import SpecError
from tfq_policies.export import destination, saved_model
from tfq_policies.export.litert import FILE_IDENTIFIER, METADATA_NAME, is_litert
from tfq_policies.export.manifest import Manifest
from tfq_policies.system import atomic


def export_tflite(saved_model_path: str | os.PathLike[str], out_path: str | os.PathLike[str]) -> None:
    """Writes the export in `saved_model_path` to the file `out_path`, with the same signature, whole or not at all.

    Raises:
        RunFolderError: The export cannot be read, or `out_path` holds another kind of file or cannot be written.
        SpecError: The policy is stochastic, or uses an operation that LiteRT lacks.
    """
    out_path = atomic.local_path(out_path)
    destination.check_file(out_path)
    with saved_model.opened(atomic.local_path(saved_model_path)) as (readable, _, description):
        if description.is_stochastic:
            raise SpecError(
                f"The policy in {saved_model_path} is stochastic, and LiteRT has no builtin seeded random numbers. "
                "Export GreedyPolicy(policy), and explore from its `q_values`."
            )
        converter = tf.lite.TFLiteConverter.from_saved_model(readable)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        try:
            model = converter.convert()
        except convert.ConverterError as error:
            missing = ", ".join(sorted(set(re.findall(r"error: .*?'(tfl?\.\w+)' op", str(error))))) or str(error)
            raise SpecError(f"The policy in {saved_model_path} has no form in LiteRT's builtins: {missing}") from error
    with atomic.replacing(out_path) as file:
        file.write_bytes(_with_manifest(model, description))


def renew(saved_model_path: Path, path: Path) -> None:
    """Converts the export again if `path` is an earlier conversion, so that the two never disagree."""
    if path.is_file() and is_litert(contents := path.read_bytes()) and METADATA_NAME.encode() in contents:
        export_tflite(saved_model_path, path)


class _AligningBuilder(flatbuffers.Builder):
    """Aligns each array as the converter does. LiteRT would otherwise copy it, and warn."""

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


def _with_manifest(flatbuffer: bytes, description: Manifest) -> bytes:
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(flatbuffer))
    buffer, entry = schema_py_generated.BufferT(), schema_py_generated.MetadataT()
    buffer.data = list(description.to_json().encode())
    entry.name, entry.buffer = METADATA_NAME, len(model.buffers)
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or []), entry]
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), file_identifier=FILE_IDENTIFIER)
    return bytes(builder.Output())

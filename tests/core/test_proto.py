"""Our schema and our field numbers, against onnx's descriptors."""

import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

ROOT = Path(__file__).parents[2]
ON_THE_WIRE = {
    Field.TYPE_STRING: Field.TYPE_BYTES,
    Field.TYPE_MESSAGE: Field.TYPE_BYTES,
    Field.TYPE_ENUM: Field.TYPE_INT32,
}
MESSAGES = {
    "MODEL": onnx.ModelProto,
    "TRAINING": onnx.TrainingInfoProto,
    "FUNCTION": onnx.FunctionProto,
    "GRAPH": onnx.GraphProto,
    "NODE": onnx.NodeProto,
    "DEVICES": onnx.NodeDeviceConfigurationProto,
    "ATTRIBUTE": onnx.AttributeProto,
    "TENSOR": onnx.TensorProto,
    "SPARSE": onnx.SparseTensorProto,
    "VALUE_INFO": onnx.ValueInfoProto,
    "ANNOTATION": onnx.TensorAnnotation,
    "ENTRY": onnx.StringStringEntryProto,
}


@pytest.fixture
def generated(tmp_path):
    if not shutil.which("protoc-c"):
        subprocess.run([ROOT / "tools/system-package", "protobuf-c-compiler"], check=True)
    command = [
        "protoc-c",
        "--proto_path=proto",
        f"--c_out={tmp_path}",
        f"-o{tmp_path}/set",
        "proto/onnx.proto",
    ]
    subprocess.run(command, cwd=ROOT, check=True)
    return tmp_path


@pytest.mark.unsanitized
@pytest.mark.posix
def test_the_schema_is_wire_compatible(generated):
    (file,) = FileDescriptorSet.FromString((generated / "set").read_bytes()).file
    messages = {}
    for message in file.message_type:
        messages[f".pb.{message.name}"] = message
        messages |= {f".pb.{message.name}.{inner.name}": inner for inner in message.nested_type}

    def compare(ours, theirs):
        for field in ours.field:
            original = theirs.fields_by_name[field.name]
            assert (field.number, field.label == Field.LABEL_REPEATED) == (
                original.number,
                original.is_repeated,
            )
            assert field.options.packed == original.is_packed
            if field.type == Field.TYPE_MESSAGE:
                compare(messages[field.type_name], original.message_type)
            else:
                assert field.type == ON_THE_WIRE.get(original.type, original.type), field.name

    for message in file.message_type:
        compare(message, getattr(onnx, message.name.replace("TensorValues", "TensorProto")).DESCRIPTOR)


@pytest.mark.unsanitized
@pytest.mark.posix
def test_the_generated_code_is_fresh(generated):
    def facts(folder):
        """What every version of protoc-c writes alike: each field's name, number, label and type."""
        fields = r'"(\w+)",\s+(\d+),\s+PROTOBUF_C_LABEL_(\w+),\s+PROTOBUF_C_TYPE_(\w+),[^}]*?offsetof\((\w+),'
        members = r"^  ([\w ]+ \**\w+);$"
        return (
            re.findall(fields, (folder / "onnx.pb-c.c").read_text()),
            re.findall(members, (folder / "onnx.pb-c.h").read_text(), re.MULTILINE),
        )

    assert facts(ROOT / "csrc/io") == facts(generated), "stale; run `make generate`"
    assert all(len(found) > 30 for found in facts(generated))


def test_the_numbers_of_the_fields_that_are_framed_by_hand():
    source = "".join(path.read_text() for path in ROOT.glob("csrc/io/*.h"))
    numbers = re.findall(rf"OX_({'|'.join(MESSAGES)})_(\w+?)(?:_FIELD)? = (\d+),", source)
    assert len(numbers) > 55
    for message, name, number in numbers:
        assert MESSAGES[message].DESCRIPTOR.fields_by_name[name.lower()].number == int(number), (
            message,
            name,
        )

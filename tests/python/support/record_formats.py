"""Reference encoders for the record formats, and their schemas in Google's protobuf."""

import contextlib
import os
import random
import struct
import threading

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

MAGIC = bytes.fromhex("0a23d7ce")
FORMATS = {
    "tfrecord": {"format": "tfrecord"},
    "dmlc": {"format": "recordio", "dialect": "dmlc"},
    "sagemaker": {"format": "recordio", "dialect": "sagemaker"},
    "text": {"format": "text"},
}


def _compute_byte_crc(crc):
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc


_CRC_TABLE = [_compute_byte_crc(byte) for byte in range(256)]


def compute_masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ _CRC_TABLE[(crc ^ byte) & 255]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def encode_tf_header(length):
    return struct.pack("<Q", length) + compute_masked_crc(struct.pack("<Q", length))


def encode_part(flag, data):
    return MAGIC + struct.pack("<I", flag << 29 | len(data)) + data + bytes(-len(data) % 4)


def encode_parts(pieces):
    flags = [0] if len(pieces) == 1 else [1, *[2] * (len(pieces) - 2), 3]
    return b"".join(map(encode_part, flags, pieces))


def frame_record(kind, record):
    if kind == "tfrecord":
        return encode_tf_header(len(record)) + record + compute_masked_crc(record)
    if kind == "text":
        return record + b"\n"
    if kind == "sagemaker":
        return encode_parts(
            [record[:5], record[5:11], record[11:]] if len(record) % 3 == 0 else [record]
        )
    boundaries = [i for i in range(0, len(record), 4) if record[i : i + 4] == MAGIC]
    starts = [0, *(cut + 4 for cut in boundaries)]
    return encode_parts(
        [record[a:b] for a, b in zip(starts, [*boundaries, len(record)], strict=True)]
    )


def encode_stream(kind, records):
    return b"".join(frame_record(kind, record) for record in records)


def make_adversarial_records(kind, count, seed=0):
    """Returns records of many lengths that contain magic numbers and record headers."""
    rng = random.Random(seed)
    bits = [
        b"",
        MAGIC,
        encode_part(0, b"decoy"),
        frame_record("tfrecord", b"decoy"),
        b"\r",
        b"\x1f\x8b",
    ]
    records = [b"first"]
    while len(records) < count:
        pieces = [rng.choice([*bits, rng.randbytes(rng.randrange(40))]) for _ in range(6)]
        records.append(b"".join(pieces[: rng.randrange(7)]))
    return [record.replace(b"\n", b"") for record in records] if kind == "text" else records


@contextlib.contextmanager
def serve_fifo(path, data, sizes=(1, 7, 3, 61, 1021)):
    """Creates a named pipe, to which a thread writes `data` in chunks of `sizes` bytes."""

    def send_chunks():
        with contextlib.suppress(BrokenPipeError), open(path, "wb", buffering=0) as pipe:
            start, rng = 0, random.Random(0)
            while start < len(data):
                start += pipe.write(data[start : start + rng.choice(sizes)])
                if start < 3000:
                    threading.Event().wait(0.0003)  # Forces separate reads.

    os.mkfifo(path)
    thread = threading.Thread(target=send_chunks, daemon=True)
    thread.start()
    try:
        yield path
    finally:
        os.remove(path)


def _build_schemas(packed):
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto2")

    def add_field(message, name, number, kind, repeated=False, oneof=False):
        added = message.field.add(name=name, number=number)
        added.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        if kind[0].isupper():
            added.type, added.type_name = field.TYPE_MESSAGE, kind
        else:
            added.type = getattr(field, f"TYPE_{kind.upper()}")
            if repeated and kind != "bytes":
                added.options.packed = packed
        if oneof:
            added.oneof_index = 0

    def add_message(name, *fields, oneof=False):
        message = file.message_type.add(name=name)
        if oneof:
            message.oneof_decl.add(name="kind")
        for field_name, number, kind in fields:
            if kind.startswith("map "):
                entry = message.nested_type.add(name=f"{field_name.title().replace('_', '')}Entry")
                entry.options.map_entry = True
                add_field(entry, "key", 1, "string")
                add_field(entry, "value", 2, kind[4:])
                kind = f"*{entry.name}"
            add_field(message, field_name, number, kind.lstrip("*"), kind[0] == "*", oneof)

    lists = [("bytes_list", 1, "BytesList"), ("float_list", 2, "FloatList")]
    lists.append(("int64_list", 3, "Int64List"))
    for name, _, kind in lists:
        add_message(kind, ("value", 1, f"*{name[:-5]}"))
    add_message("Feature", *lists, oneof=True)
    add_message("Features", ("feature", 1, "map Feature"))
    add_message("Example", ("features", 1, "Features"))
    add_message("FeatureList", ("feature", 1, "*Feature"))
    add_message("FeatureLists", ("feature_list", 1, "map FeatureList"))
    add_message("SequenceExample", ("context", 1, "Features"), ("feature_lists", 2, "FeatureLists"))
    for name, kind in (("Float32", "float"), ("Float64", "double"), ("Int32", "int32")):
        add_message(
            name, ("values", 1, f"*{kind}"), ("keys", 2, "*uint64"), ("shape", 3, "*uint64")
        )
    add_message("Bytes", ("value", 1, "*bytes"), ("content_type", 2, "string"))
    tensors = [("float32", 2, "Float32"), ("float64", 3, "Float64"), ("int32", 7, "Int32")]
    add_message("Value", *tensors, ("bytes", 9, "Bytes"), oneof=True)
    add_message(
        "Record", ("features", 1, "map Value"), ("label", 2, "map Value"), ("uid", 3, "string")
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        for name in ("Example", "SequenceExample", "Record")
    }


PACKED, UNPACKED = _build_schemas(True), _build_schemas(False)


def make_feature(values):
    kind = {bytes: "bytes", float: "float", int: "int64"}[type(values[0])] if values else "float"
    return {f"{kind}_list": {"value": values}}


def encode_example(schemas=PACKED, **features):
    listed = {key: make_feature(values) for key, values in features.items()}
    return schemas["Example"](features={"feature": listed}).SerializeToString()


def encode_aialgs(schemas=PACKED, label=None, **value):
    message = schemas["Record"](features={"values": value}, label=label, uid="id")
    return message.SerializeToString()

"""Records come back whole from both of their JSON forms."""

import json

import pytest

from slurm_gpustats.codec import DecodeError, decode, decode_trusted, encode
from slurm_gpustats.model.enums import Ending, GpuMode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.node_record import Gpu, NodeRecord
from support.measuring import node_record


def test_a_record_comes_back_with_its_enumerations():
    record = node_record(loads=(20, 80))
    by_name = decode(NodeRecord, json.loads(json.dumps(encode(record))))
    by_position = decode_trusted(NodeRecord, json.loads(json.dumps(record, default=encode)))
    for copy in (by_name, by_position):
        assert copy == record
        assert (copy.node_run.ending is Ending.EPILOG, copy.gpus[0].mode is GpuMode.FULL) == (True, True)


def test_a_reason_code_of_a_later_release_is_kept():
    reason = decode(Reason, {"code": "cosmic_rays", "message": "m"})
    assert json.dumps(encode(reason)) == '{"code": "cosmic_rays", "message": "m"}'


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"mode": "half"}, ["mode"]),
        ({"mode": []}, ["mode"]),
        ({"fraction": float("nan")}, ["fraction"]),
        ({"figures": {"numbers": {"power_watts": "9"}}}, ["figures", "numbers", "power_watts"]),
        ({"figures": {"colour": 1}}, ["figures", "colour"]),
        ({"figures": [{}, {}]}, ["figures"]),
    ],
)
def test_a_bad_value_is_refused_with_its_place(fields, path):
    with pytest.raises(DecodeError) as raised:
        decode(Gpu, {"node": "n1", "slot": "0", **fields})
    assert raised.value.path == path

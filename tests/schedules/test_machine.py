import pickle

import cloudpickle

from relay_ops.schedules.machine import MACHINES


def test_a_machine_is_the_same_object_in_a_worker():
    for machine in MACHINES.values():
        assert pickle.loads(cloudpickle.dumps(machine)) is machine

"""Runs a two-node Ray cluster on the loopback interface, until stdin is closed.

It prints the cluster's address and environment as JSON. A line on stdin kills the second node.
"""

import json
import os
import sys

from tensmith._util import ray_cluster

with ray_cluster.import_loopback_ray():
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    try:
        settings = {"num_cpus": 1, "include_dashboard": False, **ray_cluster.NO_ACCELERATORS}
        nodes.add_node(**settings, no_monitor=True, include_log_monitor=False)
        second = nodes.add_node(**settings)
        environment = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        print(json.dumps([nodes.address, environment]), flush=True)
        for _ in sys.stdin:
            nodes.remove_node(second, allow_graceful=False)
            print("killed", flush=True)
    finally:
        nodes.shutdown()

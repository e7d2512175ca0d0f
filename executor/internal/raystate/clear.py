import base64, json, sys, time
import ray
from ray.util.placement_group import PlacementGroup, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
order = json.loads(base64.b64decode(sys.argv[1]))

def clear_node():
    import glob, os, signal, time
    def read(pid, name):
        try:
            with open("/proc/%s/%s" % (pid, name), "rb") as file:
                return file.read()
        except OSError:
            return b""
    def stray(pid):
        if order["mark"].encode() not in read(pid, "environ").split(b"\0"):
            return False
        titled = read(pid, "cmdline").startswith(b"ray::")
        # A worker may be further below the raylet. Its orphaned fork has the same title.
        while pid := b"".join(read(pid, "stat").rpartition(b")")[2].split()[1:2]).decode():
            if read(pid, "comm") == b"raylet\n":
                return False
            if not titled:
                break
        return True
    for _ in range(50):
        strays = [pid for pid in os.listdir("/proc") if pid.isdigit() and stray(pid)]
        if not strays:
            break
        for pid in strays:
            try:
                os.kill(int(pid), signal.SIGKILL)
            except ProcessLookupError:
                pass
        time.sleep(0.1)
    else:
        raise RuntimeError("processes go on: " + " ".join(strays))
    for log in glob.glob(glob.escape(order["logs"]) + "/python-core-*_*.log"):
        try:
            if not read(log[:-4].rpartition("_")[2], "stat") and time.time() - os.stat(log).st_mtime > 3600:
                os.remove(log)
        except OSError:
            pass

def find(name, namespace):
    try:
        return ray.get_actor(name, namespace=namespace)
    except ValueError:
        return None

def requested():
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental import internal_kv
    if not is_autoscaler_v2():
        return json.loads(internal_kv._internal_kv_get(b"autoscaler_resource_request") or "[]")
    from ray.autoscaler.v2.sdk import get_cluster_status
    demands = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands.cluster_constraint_demand
    return any(demand.bundles_by_count for demand in demands)

ray.init(address="auto", log_to_driver=False)
for wanted in order["actors"]:
    actor = find(wanted["name"], wanted["namespace"])
    while actor is not None and actor._actor_id.hex() == wanted["id"]:
        ray.kill(actor)
        time.sleep(0.05)
        actor = find(wanted["name"], wanted["namespace"])
for group in order["groups"]:
    remove_placement_group(PlacementGroup(ray.PlacementGroupID(bytes.fromhex(group))))
here = ray.get_runtime_context().get_node_id()
tasks = [ray.remote(clear_node).options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
         for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
clear_node()
for task in tasks:
    try:
        ray.get(task, timeout=50)
    except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
        pass
if order["unclearable"]:
    sys.exit(order["unclearable"])
if order["autoscales"] and requested():
    sys.exit("the autoscaler has a request from request_resources")

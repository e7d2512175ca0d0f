import base64, json, sys
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
order = json.loads(base64.b64decode(sys.argv[1]))

def remove():
    import fcntl, glob, os, shutil, time
    logs = os.path.realpath(order["logs"])
    session = os.path.dirname(logs)
    job = session + "/rayshare/" + order["job"]
    for name in [logs + "/" + order["job"] + end for end in ("-files", "-files.json", "-folder")] + glob.glob(
            glob.escape(session) + "/runtime_resources/py_modules_files/_ray_pkg_" + order["job"] + "_*/variables"):
        try:
            os.remove(name)
        except FileNotFoundError:
            pass
    shutil.rmtree(job + "/parts", ignore_errors=True)
    if order["keep"] or not os.path.isdir(job):
        return
    folder = os.open(job, os.O_RDONLY)
    for _ in range(100):
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            time.sleep(0.2)
        else:
            for parent, names, _ in os.walk(job):
                for name in names:
                    if not os.path.islink(parent + "/" + name):
                        os.chmod(parent + "/" + name, 0o700)
            shutil.rmtree(job)
            break
    os.close(folder)

ray.init(address="auto", log_to_driver=False)
here = ray.get_runtime_context().get_node_id()
tasks = [ray.remote(remove).options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
         for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
remove()
ray.wait(tasks, num_returns=len(tasks), timeout=60)

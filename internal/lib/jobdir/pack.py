import base64, fcntl, hashlib, json, os, shutil, sys, tarfile, time
order = json.loads(base64.b64decode(sys.argv[1]))
logs = os.path.realpath(order["logs"])
job = os.path.dirname(logs) + "/rayshare/" + order["job"]
parts, served = job + "/parts", logs + "/" + order["job"] + "-files"
index = {"parts": [], "missing": []}

class Parts:
    size, file = 0, None
    def tell(self):
        return self.size
    def write(self, data):
        if not self.file:
            self.file, self.hash = open("%s/%d" % (parts, len(index["parts"])), "wb"), hashlib.sha256()
        self.file.write(data)
        self.hash.update(data)
        self.size += len(data)
        if self.file.tell() >= order["partSize"]:
            self.close()
    def close(self):
        if self.file:
            self.file.close()
            index["parts"].append(self.hash.hexdigest())
            self.file = None

class Archive(tarfile.TarFile):
    def gettarinfo(self, *args):
        self.inodes.clear()
        return super().gettarinfo(*args)

def written(path):
    if os.lstat(path).st_ctime_ns > began:
        yield path
    if os.path.isdir(path) and not os.path.islink(path):
        for name in sorted(os.listdir(path)):
            yield from written(path + "/" + name)

if not os.path.isdir(job + "/first"):
    sys.exit("the folder of the job is gone")
out = Parts()
try:
    began = -1 if order["whole"] else os.lstat(job + "/first").st_ctime_ns
    os.makedirs(parts, exist_ok=True)
    fcntl.flock(os.open(job, os.O_RDONLY), fcntl.LOCK_SH)
    with Archive(fileobj=out, mode="w", format=tarfile.PAX_FORMAT, copybufsize=1 << 20) as archive:
        for number, name in enumerate(order["paths"]):
            found = os.path.realpath(job + "/first/" + name)
            paths = list(written(found)) if os.path.isdir(found) or os.path.isfile(found) else []
            for path in paths:
                archive.add(path, str(number) + path[len(found):], recursive=False)
            if not paths:
                index["missing"].append(number)
    out.close()
    with open(parts + "/index", "w") as file:
        json.dump(index, file)
    os.symlink(parts, served)
    os.symlink(parts + "/index", served + ".json")
except OSError as error:
    shutil.rmtree(parts, ignore_errors=True)
    sys.exit(str(error))
until = time.time() + out.size // order["slowestRate"]
while time.time() < until and os.path.exists(parts):
    time.sleep(0.5)

import fcntl, os, shutil, sys, time
shared, own, held, kind, packages, *inputs = sys.argv[1:]
job = os.path.dirname(own)
fcntl.flock(int(held), fcntl.LOCK_SH)
os.makedirs(job, exist_ok=True)
os.utime(job)
if kind == "outputs":
    open(job + "/awaited", "w").close()
lock = open(own + ".lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if not os.path.isdir(own):
    for other in os.scandir(os.path.dirname(job)):
        try:
            if time.time() - other.stat().st_mtime > 3600:
                folder = os.open(other.path, os.O_RDONLY)
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.path.exists(other.path + "/awaited"):
                        os.remove(other.path + "/awaited")
                    else:
                        shutil.rmtree(other.path)
                finally:
                    os.close(folder)
        except OSError:
            pass
    part = own + ".part"
    shutil.rmtree(part, ignore_errors=True)
    shutil.copytree(shared, part, symlinks=True, ignore=lambda folder, _: [".rayshare-input.json"] * (folder == shared))
    modes = {}
    for package in [shared] * os.path.exists(shared + "/.rayshare-input.json") + [packages + "/" + name for name in inputs]:
        import json
        about = json.load(open(package + "/.rayshare-input.json", "rb"))
        top = os.path.normpath(part + "/" + about["path"])
        if package != shared:
            if os.path.isdir(top) and not os.path.islink(top):
                shutil.rmtree(top)
            elif os.path.lexists(top):
                os.remove(top)
            os.makedirs(os.path.dirname(top), exist_ok=True)
            (shutil.copytree if os.path.isdir(package + "/rayshare-input") else shutil.copy)(package + "/rayshare-input", top)
        for name, target in about["links"].items():
            os.symlink(target, top + "/" + name)
        modes.update((os.path.normpath(top + "/" + name), mode) for name, mode in about["modes"].items())
    for name in sorted(modes, reverse=True):
        if os.path.exists(name):
            os.chmod(name, modes[name])
    os.rename(part, own)
    try:
        os.symlink(os.path.basename(own), job + "/first")
        if kind == "outputs":
            os.symlink(own, os.path.dirname(os.path.dirname(job)) + "/logs/" + os.path.basename(job) + "-folder")
    except FileExistsError:
        pass

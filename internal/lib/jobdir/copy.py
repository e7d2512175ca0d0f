import fcntl, os, shutil, sys, time
shared, own, held = sys.argv[1:]
job = os.path.dirname(own)
fcntl.flock(int(held), fcntl.LOCK_SH)
os.makedirs(job, exist_ok=True)
os.utime(job)
lock = open(own + ".lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if not os.path.isdir(own):
    for other in os.scandir(os.path.dirname(job)):
        try:
            if time.time() - other.stat().st_mtime > 3600:
                folder = os.open(other.path, os.O_RDONLY)
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(other.path)
                finally:
                    os.close(folder)
        except OSError:
            pass
    shutil.rmtree(own + ".part", ignore_errors=True)
    shutil.copytree(shared, own + ".part", symlinks=True)
    os.rename(own + ".part", own)

# Generated from the Go types in executor/spec by "make generate".
"""The types of a step's fields. Below the top, keys are as in YAML. A string may stand for any value, so that a parameter can fill it."""

from __future__ import annotations

from typing import Any, Literal, TypedDict


class ClusterMetadata(TypedDict, total=False):
    labels: dict[str, str] | str
    """The RayCluster's, such as volcano.sh/queue-name."""
    annotations: dict[str, str] | str
    """The RayCluster's, up to 16 KiB."""


class Cluster(TypedDict, total=False):
    image: str
    """The image of all Ray pods."""
    rayVersion: str
    """The version of Ray in the image. Default: the tag of an image named ray, ray-ml or ray-llm, or else what the running cluster says."""
    head: Group | str
    """The head pod. If there are workers, it offers no CPUs to tasks."""
    workers: list[Worker | str] | str
    """The worker groups. They merge by name; an empty list removes those of the profile."""
    autoscaling: bool | str
    """Lets Ray add and remove workers, between each group's minReplicas and maxReplicas. Default: false."""
    rayStartParams: dict[str, str] | str
    """Options of \"ray start\", without the dashes in front."""
    env: list[dict[str, Any] | str] | str
    """Variables of Ray's container, as in a pod."""
    envFrom: list[dict[str, Any] | str] | str
    """Takes variables from Secrets and ConfigMaps, for every job on the cluster. For one job, use the step's own envFrom."""
    volumes: list[dict[str, Any] | str] | str
    """As in a pod."""
    volumeMounts: list[dict[str, Any] | str] | str
    """Those of Ray's container."""
    serviceAccountName: str
    """The account that the pods run as."""
    nodeSelector: dict[str, str] | str
    """As in a pod."""
    tolerations: list[dict[str, Any] | str] | str
    """As in a pod."""
    imagePullSecrets: list[dict[str, Any] | str] | str
    """As in a pod."""
    securityContext: dict[str, Any] | str
    """The pods'. A group's replaces the cluster's."""
    containerSecurityContext: dict[str, Any] | str
    """That of Ray's container. A group's replaces the cluster's."""
    labels: dict[str, str] | str
    """Go on the pods."""
    annotations: dict[str, str] | str
    """Go on the pods."""
    auth: Literal["token", "none"] | str
    """How Ray checks its callers: token or none. Default: token, where the Ray version has it (2.52 and later)."""
    metadata: ClusterMetadata | str
    """Goes on the RayCluster object itself, where batch schedulers look for their queue."""
    spec: dict[str, Any] | str
    """A whole KubeRay RayClusterSpec, in place of the short form. It may have any field of the installed CRD."""
    existing: str
    """Names somebody's RayCluster in this namespace, which is used and never changed or deleted."""


class Driver(TypedDict, total=False):
    cpus: float | str
    """A number of Ray's CPUs."""
    gpus: float | str
    """A number of GPUs, or a fraction of one."""
    memory: float | str
    """A quantity, such as 1Gi."""
    customResources: dict[str, float | str] | str
    """Amounts of Ray's custom resources."""


class Files(TypedDict, total=False):
    inputs: list[str] | str
    """Files and folders in the working directory of rayshare run that go into the job's folder, whatever .gitignore says."""
    outputs: list[str] | str
    """Files and folders that the job sees as they are in the working directory of rayshare run, and whose changes come back there."""
    byReference: list[str] | str
    """Names Argo artifacts that are not copied. The job gets the URI of each as $RAYSHARE_ARTIFACT_<NAME>. With the name checkpoints, $RAYSHARE_CHECKPOINTS is a URI that is the same for all attempts."""
    checkpoints: str
    """A folder in the job's folder that is saved while the job runs, and that a retry starts with. The job gets its absolute path as $RAYSHARE_CHECKPOINTS."""
    checkpointInterval: float | str
    """The longest that a finished file there waits until it is being saved. Default: 30s."""


class Group(TypedDict, total=False):
    resources: dict[str, Any] | str
    """The Kubernetes requests and limits of each pod."""
    rayStartParams: dict[str, str] | str
    """Options of \"ray start\", without the dashes in front."""
    env: list[dict[str, Any] | str] | str
    """Variables of Ray's container, as in a pod."""
    envFrom: list[dict[str, Any] | str] | str
    """Takes variables from Secrets and ConfigMaps, for every job on the cluster. For one job, use the step's own envFrom."""
    volumes: list[dict[str, Any] | str] | str
    """As in a pod."""
    volumeMounts: list[dict[str, Any] | str] | str
    """Those of Ray's container."""
    serviceAccountName: str
    """The account that the pods run as."""
    nodeSelector: dict[str, str] | str
    """As in a pod."""
    tolerations: list[dict[str, Any] | str] | str
    """As in a pod."""
    imagePullSecrets: list[dict[str, Any] | str] | str
    """As in a pod."""
    securityContext: dict[str, Any] | str
    """The pods'. A group's replaces the cluster's."""
    containerSecurityContext: dict[str, Any] | str
    """That of Ray's container. A group's replaces the cluster's."""
    labels: dict[str, str] | str
    """Go on the pods."""
    annotations: dict[str, str] | str
    """Go on the pods."""


Needs = dict[str, Any]


class Queue(TypedDict, total=False):
    name: str
    """A LocalQueue in the step's namespace."""
    workloadPriorityClass: str
    """The cluster's priority in the queue."""


class RuntimeEnv(TypedDict, total=False):
    env_vars: dict[str, str] | str
    """Environment variables for the driver, tasks and actors."""
    working_dir: str
    """The job's working directory: the URI of a zip file or, for rayshare run, a local folder or zip file."""
    py_modules: list[str] | str
    """Python modules to make importable: URIs or, for rayshare run, local folders, .py files and wheels."""
    excludes: list[str] | str
    """.gitignore patterns for files that are not uploaded."""
    pip: Any
    """A list of requirements, Ray's object form or, for rayshare run, a local requirements file. The files that it includes with -r are read too; other relative paths, such as -e ., are refused."""
    uv: Any
    """The same as pip, installed with uv."""
    conda: Any
    """A conda environment, the name of one in the image or, for rayshare run, a local YAML file."""
    py_executable: str
    """The command that starts Ray's workers."""
    worker_process_setup_hook: str
    """Names a function that each worker calls first."""
    image_uri: str
    """An image that Ray runs the workers in."""
    container: Any
    """Ray's older form of image_uri."""
    java_jars: list[str] | str
    """URIs of jar files."""
    nsight: Any
    """Configures the Nsight profiler."""
    rocprof_sys: Any
    """Configures the ROCm profiler."""
    config: RuntimeEnvConfig | str
    """Says how Ray sets the environment up."""


class RuntimeEnvConfig(TypedDict, total=False):
    setup_timeout_seconds: int | str
    """Limits the set-up; -1 means no limit. Ray's default: 600."""
    eager_install: bool | str
    """Sets the environment up on all nodes at once. Ray's default: true."""
    log_files: list[str] | str
    """Further files that get the set-up's log."""


class Sharing(TypedDict, total=False):
    scope: Literal["labels", "run", "step"] | str
    """Who shares the cluster: labels (runs with equal sharing labels), run (the steps of this run) or step (a dedicated cluster). Default: labels."""
    labelKeys: list[str] | str
    """The run's labels to share by; the run must have them all. Default: rayshare.dev/pool, if the run has it."""
    idleTimeout: float | str
    """How long the step's lock outlasts the step. Default: 5m."""
    workersIdleTimeout: float | str
    """How long after the step an unused cluster drops its workers. The next step gets them back. It has no effect in a queue of Kueue's. Default: never."""
    maxJobs: int | str
    """How many jobs the cluster runs at once; further steps wait their turn. Default: as many as fit into the head's memory."""
    needs: Needs | str
    """What the job uses at once: cpu, gpu, memory, or a custom resource of Ray's. The step waits until those that run leave that much. Default: nothing."""
    maxClusters: int | str
    """How many clusters the steps may have. One that finds no room starts another. It takes maxJobs or needs. Default: 1."""
    priority: int | str
    """Orders the steps that wait for their turn: the higher goes first. It takes maxJobs or needs. Default: 0."""
    maxAge: float | str
    """The age at which a cluster takes no new steps, but those of a run that has left something there. Default: none."""
    keep: Literal["never", "onFailure", "always"] | str
    """When the cluster stays for people to look at: never, onFailure or always. Default: never."""
    keepFor: float | str
    """How long a kept cluster stays, or forever. Default: 24h."""
    keepWorkers: bool | str
    """If false, keeps only the head: the workers go when they would have without the keep. It has no effect in a queue of Kueue's. Default: true."""
    leftovers: Literal["keep", "remove"] | str
    """What becomes of the files, processes, detached actors and placement groups that a run leaves, when it ends: remove, or keep for later runs. Steps that differ in it never share a cluster. Default: remove."""
    keepPaths: list[str] | str
    """Files and folders that outlast a run whose leftovers are removed, such as caches. Each is absolute or begins with ~/. Runs share a cluster only if these are equal. Default: [~/.cache]."""


class Step(TypedDict, total=False):
    entrypoint: str
    """A shell line. It runs on the cluster as written."""
    python: str
    """Source code to run in place of an entrypoint. It is shipped with the job."""
    prewarm: bool | str
    """Runs no job: the step starts the cluster, locks it until the run ends, and succeeds at once."""
    runtime_env: RuntimeEnv | str
    """Ray's runtime environment. Anyone who can read the job can read it, so it is no place for secrets."""
    env: list[dict[str, Any] | str] | str
    """Variables for this job's driver, tasks and actors, as in a container. They are in no job listing, and valueFrom is the way to give a job a password."""
    env_from: list[dict[str, Any] | str] | str
    """Takes this job's variables from Secrets and ConfigMaps, as in a container."""
    pass_env: list[str] | str
    """Names variables that the job gets from the environment of rayshare run, as privately as those of env."""
    files: Files | str
    """Says which files come back from the job, and which it reads or writes itself."""
    driver: Driver | str
    """What Ray reserves for the entrypoint. With nothing reserved, it runs on the head."""
    job_timeout: float | str
    """Limits the job's own running time. Default: none."""
    stall_timeout: float | str
    """Limits how long the job may wait for resources that the cluster can never have. Default: none."""
    stop_grace_period: float | str
    """The time between SIGTERM and SIGKILL when the job is stopped. It must be shorter than startTimeout. Default: Ray's, 3s."""
    start_timeout: float | str
    """Limits the wait for pods to start and the time that Ray calls PENDING, together. Default: 15m."""
    queue_timeout: float | str
    """Limits the wait for Kueue's quota, for a job slot and for the head's memory, together. Default: none."""
    profile: str
    """Names a set of these fields in the namespace's rayshare ConfigMap. Default: default."""
    cluster: Cluster | str
    """The RayCluster that the job needs."""
    sharing: Sharing | str
    """Says which other steps may use the cluster, and how long it stays."""
    submitter: Submitter | str
    """Says what hands the job to Ray."""
    queue: Queue | str
    """Puts the cluster into a queue of Kueue's."""


class Submitter(TypedDict, total=False):
    mode: Literal["pod", "inline"] | str
    """What submits: pod (a pod whose log is the job's log) or inline (the plugin itself, which is faster). A step that needs a Secret or an artifact store gets a pod either way. Default: pod."""
    waitForWorkers: bool | str
    """If false, submits the job as soon as the head is ready, so that its runtimeEnv and driver start beside the workers. The job may then find no workers at first. It has no effect with a submitter pod, autoscaling or an existing cluster. Default: true."""
    resources: dict[str, Any] | str
    """The submitter pod's. Default: requests of 10m and 64Mi, and a limit of 128Mi, or of 512Mi if it moves artifacts."""
    podTemplate: dict[str, Any] | str
    """The base of the submitter pod, for such things as tolerations and labels."""


class Worker(TypedDict, total=False):
    name: str
    """The group's name. Default: workers."""
    replicas: int | str
    """The number of pods, at first if there is autoscaling. Default: minReplicas, or else 1."""
    minReplicas: int | str
    """The fewest pods that autoscaling leaves. Default: 0."""
    maxReplicas: int | str
    """The most pods that autoscaling starts. Default: replicas."""
    resources: dict[str, Any] | str
    """The Kubernetes requests and limits of each pod."""
    rayStartParams: dict[str, str] | str
    """Options of \"ray start\", without the dashes in front."""
    env: list[dict[str, Any] | str] | str
    """Variables of Ray's container, as in a pod."""
    envFrom: list[dict[str, Any] | str] | str
    """Takes variables from Secrets and ConfigMaps, for every job on the cluster. For one job, use the step's own envFrom."""
    volumes: list[dict[str, Any] | str] | str
    """As in a pod."""
    volumeMounts: list[dict[str, Any] | str] | str
    """Those of Ray's container."""
    serviceAccountName: str
    """The account that the pods run as."""
    nodeSelector: dict[str, str] | str
    """As in a pod."""
    tolerations: list[dict[str, Any] | str] | str
    """As in a pod."""
    imagePullSecrets: list[dict[str, Any] | str] | str
    """As in a pod."""
    securityContext: dict[str, Any] | str
    """The pods'. A group's replaces the cluster's."""
    containerSecurityContext: dict[str, Any] | str
    """That of Ray's container. A group's replaces the cluster's."""
    labels: dict[str, str] | str
    """Go on the pods."""
    annotations: dict[str, str] | str
    """Go on the pods."""


KEYS = {
    "entrypoint": "entrypoint",
    "python": "python",
    "prewarm": "prewarm",
    "runtime_env": "runtimeEnv",
    "env": "env",
    "env_from": "envFrom",
    "pass_env": "passEnv",
    "files": "files",
    "driver": "driver",
    "job_timeout": "jobTimeout",
    "stall_timeout": "stallTimeout",
    "stop_grace_period": "stopGracePeriod",
    "start_timeout": "startTimeout",
    "queue_timeout": "queueTimeout",
    "profile": "profile",
    "cluster": "cluster",
    "sharing": "sharing",
    "submitter": "submitter",
    "queue": "queue",
}

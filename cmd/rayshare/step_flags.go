package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/pflag"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/tekton"
)

// minLockLifetime keeps heartbeats from flooding the API server, and KubeRay with it.
const minLockLifetime = 5 * time.Second

// stepFlags are the flags of the commands that drive steps.
type stepFlags struct {
	kubernetes   kubeFlags
	lockLifetime time.Duration
	pod          string
}

func (f *stepFlags) addTo(flags *pflag.FlagSet) {
	f.kubernetes.addTo(flags)
	flags.DurationVar(&f.lockLifetime, "lock-lifetime", executor.DefaultLockLifetime, "how long a lock lives unless it is renewed")
	flags.StringVar(&f.pod, "pod", "", "in a Tekton task, the name of this pod (default: the host name)")
}

func (f *stepFlags) connect() (target, error) {
	if f.lockLifetime < minLockLifetime {
		return target{}, errors.New("--lock-lifetime must be at least " + minLockLifetime.String())
	}
	t, err := f.kubernetes.connect()
	t.options.LockLifetime = f.lockLifetime
	return t, err
}

func (f *stepFlags) identify(ctx context.Context, t target) (task *tekton.Task, err error) {
	if f.pod == "" {
		if f.pod, err = os.Hostname(); err != nil {
			return nil, err
		}
	}
	return tekton.Identify(ctx, t.Client, client.ObjectKey{Namespace: t.namespace, Name: f.pod})
}

package main

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
)

// minLockLifetime keeps heartbeats from flooding the API server, and KubeRay with it.
const minLockLifetime = 5 * time.Second

// stepFlags are the flags of the commands that drive steps.
type stepFlags struct {
	kubernetes   kubeFlags
	lockLifetime time.Duration
}

func (f *stepFlags) addTo(flags *pflag.FlagSet) {
	f.kubernetes.addTo(flags)
	flags.DurationVar(&f.lockLifetime, "lock-lifetime", engine.DefaultLockLifetime, "how long a lock lives unless it is renewed")
}

func (f *stepFlags) connect() (registry.Host, error) {
	if f.lockLifetime < minLockLifetime {
		return registry.Host{}, errors.New("--lock-lifetime must be at least " + minLockLifetime.String())
	}
	t, err := f.kubernetes.connect()
	t.Options.LockLifetime = f.lockLifetime
	return t, err
}

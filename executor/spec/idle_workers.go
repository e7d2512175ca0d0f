package spec

import (
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/sharing"
)

// KueueKeepsWorkers says why a cluster in a queue drops no workers.
const KueueKeepsWorkers = "Kueue would suspend the whole cluster if its size changed"

// DropsWorkers reports whether the step lets an unused cluster drop its workers.
func (s SharingSpec) DropsWorkers() bool { return s.DropsIdleWorkers() || s.KeepsHeadOnly() }

// DropsIdleWorkers reports whether workersIdleTimeout has an effect.
func (s SharingSpec) DropsIdleWorkers() bool {
	return s.WorkersIdleTimeout != nil && s.Scope != sharing.ScopeStep && *s.WorkersIdleTimeout < *s.IdleTimeout
}

// KeepsHeadOnly reports whether keepWorkers has one.
func (s SharingSpec) KeepsHeadOnly() bool {
	return s.Keep != KeepNever && !ptr.Deref(s.KeepWorkers, true)
}

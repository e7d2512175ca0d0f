package record

import (
	"context"
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/sharing"
)

// ErrChanged means that another process wrote the record first. It has been read again.
var ErrChanged = errors.New("the step's record changed")

func (r *Record) encode() (*corev1.ConfigMap, error) {
	configMap := r.Stored.DeepCopy()
	if configMap == nil {
		configMap = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.Run.Namespace, Name: r.ObjectName(), Labels: r.Labels()}}
		if len(validation.IsValidLabelValue(r.Run.Name)) == 0 {
			configMap.Labels[RunNameLabel] = r.Run.Name
		}
		configMap.Labels[StepLabel] = r.StepKey
		if r.Run.Ownerless() {
			configMap.Labels[OwnerlessLabel] = "true"
		} else {
			configMap.OwnerReferences = []metav1.OwnerReference{r.Run.OwnerReference()}
		}
	}
	text, err := r.marshal()
	if err != nil {
		return nil, err
	}
	configMap.Data = map[string]string{DataKey: string(text)}
	metav1.SetMetaDataLabel(&configMap.ObjectMeta, StateLabel, Open)
	if delete(configMap.Labels, OverQuotaLabel); (r.OverQuota || len(r.Lacked) > 0) && r.Active() && !r.Seen {
		configMap.Labels[OverQuotaLabel] = "true"
	}
	// On an existing cluster only the record leads to the job, so it must outlast a deleted run.
	if r.OnExisting() && r.Verdict == nil && !r.Bound.IsZero() && configMap.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(configMap, engine.Finalizer)
	}
	if r.Verdict != nil || r.Storing != nil {
		configMap.Data[logKey], configMap.Data[outputsKey] = r.LogTail, string(r.OutputsObject)
	}
	switch {
	case r.Verdict != nil:
		controllerutil.RemoveFinalizer(configMap, engine.Finalizer)
		configMap.Labels[StateLabel] = Closed
	case r.Active() && !r.Bound.IsZero() && r.UsesPod() && !r.FilesLost:
		// Only now is there a submission, so a submitter pod that starts too late has nothing to submit.
		configMap.Data[submitter.SubmissionFile], err = r.encodeSubmission()
	}
	return configMap, err
}

func (r *Record) encodeSubmission() (string, error) {
	// An earlier release has bound the step, and its submitter pod reads only what that has written.
	if r.Version < Version && r.Stored != nil && r.Stored.Data[submitter.SubmissionFile] != "" {
		return r.Stored.Data[submitter.SubmissionFile], nil
	}
	text, err := json.Marshal(r.Submission(r.Shipped))
	return string(text), err
}

// Read returns holder's record, or nil if it has none.
func Read(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (*Record, error) {
	configMap := &corev1.ConfigMap{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: NameOf(holder)}, configMap); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return Decode(configMap)
}

// Create stores a new record.
func (r *Record) Create(ctx context.Context, c client.Client) error {
	configMap, err := r.encode()
	if err == nil {
		err = c.Create(ctx, configMap)
	}
	if err == nil {
		r.Stored = configMap
	}
	return err
}

// Save applies change as a compare-and-swap. If the write fails, r does not have the change.
func (r *Record) Save(ctx context.Context, c client.Client, change func(*Record)) error {
	next := *r
	change(&next)
	if r.Stored == nil {
		*r = next
		return nil
	}
	configMap, err := next.encode()
	if err != nil {
		return err
	}
	err = c.Update(ctx, configMap)
	next.Stored = configMap
	// Older API servers answer with a conflict also if the object is gone.
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		current, readErr := Read(ctx, c, r.Run.Namespace, r.Holder)
		if readErr != nil {
			return readErr
		}
		if current != nil {
			return r.adopt(ctx, c, current)
		}
		// Somebody deleted it. If the run is gone too, the garbage collector takes this one as well.
		if r.Bound.IsZero() && next.Active() {
			return r.recreate(ctx, c)
		}
		if r.Bound.IsZero() && next.Verdict == nil {
			// Another runner may have bound the step meanwhile, and its job has to be stopped.
			if err := next.RecoverFromLock(ctx, c); err != nil {
				return err
			}
		}
		next.Stored = nil
		err = next.Create(ctx, c)
	}
	if err != nil {
		return err
	}
	*r = next
	return nil
}

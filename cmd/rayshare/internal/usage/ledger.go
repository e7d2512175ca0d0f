package usage

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// Ledger collects a namespace's usage, and adds it to what is stored.
type Ledger struct {
	Client    client.Client
	Namespace string

	mu        sync.Mutex
	collected day
	// unstored is a batch that may not have arrived, and pruned the date of the last pruning. Only Flush touches them.
	unstored     day
	unstoredDate string
	pruned       string
}

// Add may be called from several goroutines, also on a nil Ledger.
func (l *Ledger) Add(entry Entry) {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.collected.add(entry)
	}
}

// Flush stores what has been added, and deletes the days that are too old. What fails is left to the next call.
func (l *Ledger) Flush(ctx context.Context, now time.Time) error {
	if err := l.store(ctx); err != nil {
		return err
	}
	l.mu.Lock()
	l.unstored, l.collected = l.collected, day{}
	l.mu.Unlock()
	l.unstored.Batch, l.unstoredDate = rand.Text(), dateOf(now)
	return errors.Join(l.store(ctx), l.prune(ctx, now))
}

func (l *Ledger) store(ctx context.Context) error {
	if len(l.unstored.Entries) == 0 {
		return nil
	}
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: l.Namespace, Name: "rayshare-usage-" + l.unstoredDate}}
	stored, err := day{Version: version}, l.Client.Get(ctx, client.ObjectKeyFromObject(configMap), configMap)
	isNew := apierrors.IsNotFound(err)
	if err == nil {
		if stored, err = decode(configMap); err != nil {
			// Trying again would hold up all later days.
			l.unstored = day{}
		}
	}
	if err != nil && !isNew {
		return err
	}
	if stored.Batch != l.unstored.Batch {
		stored.Batch = l.unstored.Batch
		for _, entry := range l.unstored.Entries {
			stored.add(entry)
		}
		text, err := json.Marshal(stored)
		if err != nil {
			return err
		}
		if configMap.Data = map[string]string{dataKey: string(text)}; isNew {
			configMap.Labels = map[string]string{sharing.ManagedByLabel: sharing.ManagedBy, DayLabel: l.unstoredDate}
			err = l.Client.Create(ctx, configMap)
		} else {
			err = l.Client.Update(ctx, configMap)
		}
		if err != nil {
			return err
		}
	}
	l.unstored = day{}
	return nil
}

func (l *Ledger) prune(ctx context.Context, now time.Time) error {
	if l.pruned == dateOf(now) {
		return nil
	}
	days := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}}
	err := l.Client.List(ctx, &days, client.InNamespace(l.Namespace), client.HasLabels{DayLabel})
	for i := range days.Items {
		if stored := days.Items[i].ObjectMeta; stored.Labels[DayLabel] < FirstDay(now, KeptDays) {
			err = errors.Join(err, client.IgnoreNotFound(l.Client.Delete(ctx, &corev1.ConfigMap{ObjectMeta: stored})))
		}
	}
	if err == nil {
		l.pruned = dateOf(now)
	}
	return err
}

package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Account is a ServiceAccount.
type Account struct{ Namespace, Name string }

func (a Account) String() string { return a.Namespace + "/" + a.Name }

// AccountOf returns the account that d runs as.
func AccountOf(d Deployment) Account {
	return Account{d.Namespace, cmp.Or(d.Spec.Template.Spec.ServiceAccountName, "default")}
}

func (e *Exam) boundTo(ctx context.Context, role string) (names []string, err error) {
	var binding rbacv1.RoleBinding
	err = e.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: role}, &binding)
	for _, subject := range binding.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			names = append(names, subject.Name)
		}
	}
	return names, client.IgnoreNotFound(err)
}

// Accounts returns those that the chart has given an engine's role to, or the one that the caller
// has named, unless the chart lists that for another engine alone.
func (e *Exam) Accounts(ctx context.Context, title, role string) []string {
	names, err := e.boundTo(ctx, role)
	if e.Account != "" {
		if !slices.Contains(names, e.Account) && slices.ContainsFunc(e.Roles, func(other string) bool {
			names, _ := e.boundTo(ctx, other)
			return slices.Contains(names, e.Account)
		}) {
			e.OK(title+" "+e.Account, "the chart lists it only for another engine")
			return nil
		}
		return []string{e.Account}
	}
	if err != nil {
		e.Unknown(title, err)
		e.AccountsUnknown = true
	}
	return names
}

// CheckAccount checks an account of the namespace. It returns the account if that exists.
func (e *Exam) CheckAccount(ctx context.Context, role, name string, wanted []Need, fix string) *corev1.ServiceAccount {
	title, stored := role+" "+name, &corev1.ServiceAccount{}
	if !e.Present(ctx, title, "ServiceAccount", name, stored,
		fmt.Sprintf("kubectl -n %s create serviceaccount %s, and run doctor again", e.Namespace, name)) {
		return nil
	}
	if len(wanted) > 0 {
		e.CheckPermissions(ctx, title, Account{e.Namespace, name}, wanted, fix)
	}
	return stored
}

// CheckPermissions checks that who has all that is wanted.
func (e *Exam) CheckPermissions(ctx context.Context, title string, who Account, wanted []Need, fix string) {
	var lacking []string
	var unasked error
	for _, n := range wanted {
		if allowed, err := e.Allowed(ctx, who, n); err != nil {
			unasked = err
		} else if !allowed {
			lacking = append(lacking, n.String())
		}
	}
	switch {
	case len(lacking) > 0:
		e.Problem(title, fmt.Sprintf("account %s may not: %s", who, strings.Join(lacking, ", ")), fix)
	case unasked != nil:
		e.Unknown(title, unasked)
	default:
		e.OK(title, fmt.Sprintf("account %s has all that it needs", who))
	}
}

// Allowed asks the API server, so any way of granting a permission counts.
func (e *Exam) Allowed(ctx context.Context, who Account, n Need) (bool, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: &n.ResourceAttributes, User: "system:serviceaccount:" + who.Namespace + ":" + who.Name,
		Groups: []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + who.Namespace},
	}
	if n.clusterWide {
		review := &authorizationv1.SubjectAccessReview{Spec: spec}
		err := e.Create(ctx, review)
		return review.Status.Allowed, err
	}
	// A namespace's administrator may ask this one.
	n.Namespace = e.Namespace
	review := &authorizationv1.LocalSubjectAccessReview{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace}, Spec: spec}
	err := e.Create(ctx, review)
	return review.Status.Allowed, err
}

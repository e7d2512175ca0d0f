package doctor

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

type account struct{ namespace, name string }

func (a account) String() string { return a.namespace + "/" + a.name }

func accountOf(d deployment) account {
	return account{d.Namespace, cmp.Or(d.Spec.Template.Spec.ServiceAccountName, "default")}
}

// The chart's Roles, and their bindings, for the accounts that runs use.
const (
	argoRole   = "rayshare-argo-agent"
	tektonRole = "rayshare-tekton-step"
)

func (e *exam) boundTo(ctx context.Context, role string) (names []string, err error) {
	var binding rbacv1.RoleBinding
	err = e.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: role}, &binding)
	for _, subject := range binding.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			names = append(names, subject.Name)
		}
	}
	return names, client.IgnoreNotFound(err)
}

// accounts returns those that the chart has given an engine's role to, or the one that the caller
// has named, unless the chart lists that for the other engine alone.
func (e *exam) accounts(ctx context.Context, check, role string) []string {
	names, err := e.boundTo(ctx, role)
	if e.Account != "" {
		others, _ := e.boundTo(ctx, map[string]string{argoRole: tektonRole, tektonRole: argoRole}[role])
		if !slices.Contains(names, e.Account) && slices.Contains(others, e.Account) {
			e.ok(check+" "+e.Account, "the chart lists it only for the other engine")
			return nil
		}
		return []string{e.Account}
	}
	if err != nil {
		e.unknown(check, err)
		e.accountsUnknown = true
	}
	return names
}

// checkAccount checks an account of the namespace. Argo's agent pod mounts its tokens from Secrets.
func (e *exam) checkAccount(ctx context.Context, role, name string, wanted []need, inAgentPod bool, fix string) {
	check, stored := role+" "+name, &corev1.ServiceAccount{}
	if !e.present(ctx, check, "ServiceAccount", name, stored, fmt.Sprintf("kubectl -n %s create serviceaccount %s, and run doctor again", e.Namespace, name)) {
		return
	}
	if inAgentPod {
		e.checkTokenSecret(ctx, check, stored)
	}
	if len(wanted) > 0 {
		e.checkPermissions(ctx, check, account{e.Namespace, name}, wanted, fix)
	}
}

// checkTokenSecret picks the Secret as Argo does.
func (e *exam) checkTokenSecret(ctx context.Context, check string, account *corev1.ServiceAccount) {
	name, secret := cmp.Or(account.Annotations["workflows.argoproj.io/service-account-token.name"], account.Name+".service-account-token"), &corev1.Secret{}
	create := fmt.Sprintf(`echo '{"apiVersion": "v1", "kind": "Secret", "type": "%s", "metadata": {"name": "%s", "annotations": {"%s": "%s"}}}' | kubectl -n %s create -f -`,
		corev1.SecretTypeServiceAccountToken, name, corev1.ServiceAccountNameKey, account.Name, e.Namespace)
	replace := fmt.Sprintf("kubectl -n %s delete secret %s; %s", e.Namespace, name, create)
	if len(account.Secrets) > 0 {
		create = fmt.Sprintf("Argo takes the first of an account's secrets for its token; put %s first: kubectl -n %s edit serviceaccount %s", name, e.Namespace, account.Name)
		name, replace = account.Secrets[0].Name, create
	}
	switch {
	case !e.present(ctx, check, "Secret", name, secret, create):
	case secret.Annotations[corev1.ServiceAccountNameKey] != account.Name || len(secret.Data[corev1.ServiceAccountTokenKey]) == 0:
		e.problem(check, fmt.Sprintf("Secret %s holds no token of that account", name), replace)
	default:
		e.ok(check, "Secret "+name+" holds its token")
	}
}

func (e *exam) checkPermissions(ctx context.Context, check string, who account, wanted []need, fix string) {
	var lacking []string
	var unasked error
	for _, n := range wanted {
		if allowed, err := e.allowed(ctx, who, n); err != nil {
			unasked = err
		} else if !allowed {
			lacking = append(lacking, n.String())
		}
	}
	switch {
	case len(lacking) > 0:
		e.problem(check, fmt.Sprintf("account %s may not: %s", who, strings.Join(lacking, ", ")), fix)
	case unasked != nil:
		e.unknown(check, unasked)
	default:
		e.ok(check, fmt.Sprintf("account %s has all that it needs", who))
	}
}

// allowed asks the API server, so any way of granting a permission counts.
func (e *exam) allowed(ctx context.Context, who account, n need) (bool, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: &n.ResourceAttributes, User: "system:serviceaccount:" + who.namespace + ":" + who.name,
		Groups: []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + who.namespace},
	}
	if n.everywhere {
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

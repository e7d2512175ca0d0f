package raycluster

import (
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/spec"
)

// unknownField is how the API server's strict validation names a field. Its refusal has no causes to read.
var unknownField = regexp.MustCompile(`unknown field "(spec\.[^"]*)"`)

// CRDRefusal reads the refusal of a cluster with fields that the installed CRD lacks. It returns
// the step's own as an *InvalidError, and reports whether authOptions, which are ours, are among them.
func CRDRefusal(cluster spec.ClusterSpec, refusal error) (lacksAuthOptions bool, invalid error) {
	if !apierrors.IsBadRequest(refusal) {
		return false, nil
	}
	var errs field.ErrorList
	for _, match := range unknownField.FindAllStringSubmatch(refusal.Error(), -1) {
		if strings.HasPrefix(match[1], "spec.authOptions") {
			lacksAuthOptions = true
		} else {
			errs = append(errs, cluster.NotInCRD(match[1]))
		}
	}
	return lacksAuthOptions, spec.Invalid("step", errs...)
}

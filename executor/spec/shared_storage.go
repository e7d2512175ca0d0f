package spec

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// SharedStorage describes a claim that is made for each cluster, and goes with it.
type SharedStorage struct {
	// StorageClassName is a class that gives ReadWriteMany volumes, which Ray's user can write to.
	StorageClassName string `json:"storageClassName,omitempty"`
	// Size is each claim's. Default: 100Gi.
	Size *resource.Quantity `json:"size,omitempty"`
}

// Request returns the size of a claim.
func (s SharedStorage) Request() resource.Quantity {
	return ptr.Deref(s.Size, resource.MustParse("100Gi"))
}

// Validate returns its mistakes.
func (s SharedStorage) Validate() field.ErrorList {
	var errs Errors
	path := field.NewPath("sharedStorage")
	problems := validation.IsDNS1123Subdomain(s.StorageClassName)
	errs.AddIf(s.StorageClassName == "" &&
		s.Size != nil, path.Child("storageClassName"), "is required: a class that gives ReadWriteMany volumes")
	errs.AddIf(s.StorageClassName != "" &&
		len(problems) > 0, path.Child("storageClassName"), "is no name of a StorageClass: %s", strings.Join(problems, "; "))
	errs.AddIf(s.Size != nil && s.Size.CmpInt64(1<<20) < 0, path.Child("size"), "is less than 1Mi; give a unit, as in 100Gi")
	return field.ErrorList(errs)
}

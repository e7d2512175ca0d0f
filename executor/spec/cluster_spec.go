package spec

import (
	"cmp"
	"reflect"
	"regexp"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/version"
)

const (
	// TokenSecret holds the token of a namespace's clusters. Its name is fixed, so that no role needs to read other Secrets.
	TokenSecret = "rayshare-ray-token"
	// TokenVariable gives Ray its token.
	TokenVariable = "RAY_AUTH_TOKEN" //nolint:gosec // a name, not a credential
	// AuthModeVariable makes Ray ask for it.
	AuthModeVariable = "RAY_AUTH_MODE"
)

const (
	// OldestRay is the first version whose APIs rayshare is known to read rightly.
	OldestRay = "2.37.0"
	// FirstTokenVersion is the first Ray with token authentication.
	FirstTokenVersion = "2.52.0"
)

// officialImage matches the names that Ray's makers use. The tag of any other image may be its own
// version, and taking that for Ray's could switch authentication off.
var officialImage = regexp.MustCompile(`(?:^|/)ray(?:-ml|-llm)?:(2\.\d+\.\d+)(?:[-.@].*)?$`)

// VersionOfImage returns the version of Ray in one of its makers' images, or "".
func VersionOfImage(image string) string {
	if match := officialImage.FindStringSubmatch(image); match != nil {
		return match[1]
	}
	return ""
}

// RayBefore reports whether rayVersion is known, and older than first.
func RayBefore(rayVersion, first string) bool {
	return RayAtLeast(rayVersion, "0.0") && !RayAtLeast(rayVersion, first)
}

// RayAtLeast reports whether rayVersion is known, and no older than first.
func RayAtLeast(rayVersion, first string) bool {
	parsed, err := version.ParseGeneric(rayVersion)
	return err == nil && parsed.AtLeast(version.MustParseGeneric(first))
}

// HeadImage returns that of Ray's container on the head.
func HeadImage(spec rayv1.RayClusterSpec) string {
	if containers := spec.HeadGroupSpec.Template.Spec.Containers; len(containers) > 0 {
		return containers[0].Image
	}
	return ""
}

// Forms lists the ways in which c describes its cluster. More than one is a mistake.
func (c ClusterSpec) Forms() []string {
	var forms []string
	if !reflect.ValueOf(c.ShortForm).IsZero() {
		forms = append(forms, "the short form (image, head, workers, ...)")
	}
	if !c.Spec.IsZero() {
		forms = append(forms, "spec")
	}
	if c.Existing != "" {
		forms = append(forms, "existing")
	}
	return forms
}

// RayClusterSpec returns the cluster that the step asks for. It is part of the sharing key.
func (c ClusterSpec) RayClusterSpec() (rayv1.RayClusterSpec, error) {
	spec, err := c.Spec.Decode()
	if c.Spec.IsZero() {
		spec = c.expand()
	}
	spec.RayVersion = cmp.Or(spec.RayVersion, VersionOfImage(HeadImage(spec)))
	// A Ray of unknown version is offered the token, which an old one ignores.
	if c.Auth != AuthNone && !RayBefore(spec.RayVersion, FirstTokenVersion) {
		spec.AuthOptions = &rayv1.AuthOptions{Mode: rayv1.AuthModeToken, SecretName: new(TokenSecret)}
	}
	return spec, err
}

// FillDashboardURL replaces the variables in a platform's dashboardURL.
func FillDashboardURL(template, namespace, cluster, job string) string {
	return strings.NewReplacer("{{namespace}}", namespace, "{{cluster}}", cluster, "{{job}}", job).Replace(template)
}

// IsZero reports whether there are neither labels nor annotations.
func (m ClusterMetadata) IsZero() bool { return len(m.Labels)+len(m.Annotations) == 0 }

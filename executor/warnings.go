package executor

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/sharing"
)

var (
	// hashed matches a commit or a checksum: seven or more hexadecimal digits that stand alone.
	hashed = regexp.MustCompile(`(?:^|[^a-zA-Z0-9]|\+g)[0-9a-f]{7,}(?:[^a-zA-Z0-9]|$)`)
	// versioned matches v2, 1.4 and a date.
	versioned = regexp.MustCompile(`(?:^|[^a-zA-Z0-9])v\d|\d\.\d|\d{4}-\d\d-\d\d`)
	// authority matches the start of a URL, whose address or password is no sign of a version.
	authority = regexp.MustCompile(`^[^/]*://[^/]*`)
)

// warnings returns what an effective step is allowed to say, but its author may not mean.
func (s Spec) warnings(draft Draft) field.ErrorList {
	var m mistakes
	path := field.NewPath("runtimeEnv")
	if draft.FilesAtHand {
		s.RuntimeEnv.lookUpFiles(&m, path)
	}
	if !s.Cluster.hasKnownRay() {
		s.RuntimeEnv.checkAgainstKnownRay(&m, path)
	}
	_, setsOutputs := s.RuntimeEnv.EnvVars[outputsVariable]
	m.addIf(setsOutputs, path.Child("env_vars").Key(outputsVariable), "replaces the path that rayshare reads, so the step will have no outputs; remove it")
	s.warnOfImage(&m, path)
	s.warnOfStaleCode(&m, path, draft)
	s.Cluster.warn(&m, field.NewPath("cluster"))
	warnOfResources(&m, field.NewPath("submitter", "resources"), s.Submitter.Resources)
	return field.ErrorList(m)
}

// lookUpFiles finds the local paths that a step would fail on here. It may yet run somewhere else.
func (r *RuntimeEnv) lookUpFiles(m *mistakes, path *field.Path) {
	lookUp := func(at *field.Path, location string) {
		if isLocal(location) {
			_, err := os.Stat(location)
			m.addIf(err != nil, at, "%v; the path counts from where rayshare runs", err)
		}
	}
	lookUp(path.Child("working_dir"), r.WorkingDir)
	for i, module := range r.PyModules {
		lookUp(path.Child("py_modules").Index(i), module)
	}
	r.readFileFields(m, path)
}

func (s Spec) warnOfImage(m *mistakes, path *field.Path) {
	r := s.RuntimeEnv
	// Python travels as one of the py_modules.
	hasMore := s.Python != "" || r.WorkingDir != "" || len(r.PyModules)+len(r.installers()) > 0
	const advice = "goes only with env_vars and config, so Ray will refuse python, working_dir, py_modules and packages beside it; put them in the image"
	m.addIf(hasMore && r.ImageURI != "", path.Child("image_uri"), advice)
	m.addIf(hasMore && len(r.Container) > 0, path.Child("container"), advice)
}

// warnOfStaleCode finds code that Ray caches under a text which may stay the same while the code changes.
func (s Spec) warnOfStaleCode(m *mistakes, path *field.Path, draft Draft) {
	existing := s.Cluster.Existing != ""
	if s.Sharing.Scope == sharing.ScopeStep {
		return
	}
	cure := "put a new version or a commit into the name of each build"
	if !existing {
		cure += ", or set sharing.scope to step"
	}
	for at, line := range s.RuntimeEnv.requirements(path) {
		location := parseRequirement(line).location
		name := authority.ReplaceAllString(location, "")
		// Every wheel has a version in its name, also one that is built again and again.
		pinned := hashed.MatchString(name) || strings.Contains(line, "--hash") || versioned.MatchString(name) && !strings.Contains(name, ".whl")
		m.addIf(location != "" && !pinned, at, "may install old code, since a shared cluster keeps what it first installed for this list; %s", cure)
	}
	betweenRuns := s.Sharing.Scope == sharing.ScopeLabels && (len(s.Sharing.LabelKeys) > 0 || !draft.NoPool)
	for _, code := range s.RuntimeEnv.remoteCode(path) {
		switch {
		case hashed.MatchString(code.path) || versioned.MatchString(code.path):
		case existing:
			m.addIf(true, code.field, "may run old code, since an existing cluster keeps what it first downloaded from this URI; %s", cure)
		default:
			m.addIf(betweenRuns && !code.hasQuery, code.field, "may run old code if it is replaced while another run's job uses the same URI; %s", cure)
		}
	}
}

// joinedPython finds source of several lines that is not in a | block. YAML makes one line of it,
// which may be valid Python that does something else. The parser does not say that it has.
func (d Draft) joinedPython() field.ErrorList {
	document, err := d.parse()
	if err != nil || document.Node == nil || document.Node.Kind != yaml.MappingNode || document.Partial {
		return nil
	}
	lines := d.Lines
	if d.Node == nil {
		lines = strings.Split(string(d.Text), "\n")
	}
	var m mistakes
	for pair := range slices.Chunk(document.Node.Content, 2) {
		if value := pair[1]; pair[0].Value == "python" && value.Line > 0 && value.Line <= len(lines) {
			m.addIf(goesOnAfter(lines[value.Line-1], value), field.NewPath("python"), `has its lines joined into one by YAML; write "python: |"`)
		}
	}
	return field.ErrorList(m)
}

var doubleQuoted = regexp.MustCompile(`python"?\s*:\s*(?:&\S+\s+)?"(?:\\.|[^"\\])*"|^\s*"(?:\\.|[^"\\])*"`)

// goesOnAfter reports whether a scalar that begins on line has had later lines joined to it.
func goesOnAfter(line string, value *yaml.Node) bool {
	switch value.Style {
	case 0:
		return !strings.Contains(line, value.Value)
	case yaml.SingleQuotedStyle:
		return !strings.Contains(line, strings.ReplaceAll(value.Value, "'", "''"))
	case yaml.DoubleQuotedStyle:
		// Programs wrap long text in this style, and write its own line breaks as \n.
		return !strings.Contains(value.Value, "\n") && !doubleQuoted.MatchString(line)
	}
	return false
}

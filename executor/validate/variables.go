package validate

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/node"
)

func checkVariables(s *spec.Spec, errs *spec.Errors) {
	inEnv := map[string]bool{}
	name := func(at *field.Path, name string) {
		_, twice := s.RuntimeEnv.EnvVars[name]
		errs.AddIf(!node.ValidName(name), at, "must be a name that a shell lets a program set: letters, digits and _, such as HF_TOKEN")
		errs.AddIf(name == spec.OutputsVariable || slices.Contains(node.OwnVariables, name) ||
			strings.HasPrefix(name, node.FolderVariable), at, "is set by rayshare; remove it")
		errs.AddIf(twice, at, "%s is also in runtimeEnv.env_vars, where anyone can read it; keep one", name)
	}
	for i, variable := range s.Env {
		at := field.NewPath("env").Index(i)
		name(at.Child("name"), variable.Name)
		errs.AddIf(len(variable.Value) > maxJobText ||
			strings.ContainsRune(variable.Value, 0), at.Child("value"), "must be at most %d KiB, with no NUL character", maxJobText>>10)
		if inEnv[variable.Name] = true; variable.ValueFrom != nil {
			errs.AddIf(variable.Value != "", at, "has both value and valueFrom; keep one")
			checkValueFrom(errs, at.Child("valueFrom"), *variable.ValueFrom)
		}
	}
	for i, source := range s.EnvFrom {
		at := field.NewPath("envFrom").Index(i)
		errs.AddIf(source.Prefix != "" && !node.ValidName(source.Prefix+"_"), at.Child("prefix"), "must have only letters, digits and _")
		switch {
		case (source.SecretRef == nil) == (source.ConfigMapRef == nil):
			errs.AddIf(true, at, "must have either secretRef or configMapRef")
		case source.SecretRef != nil:
			requiredName(errs, at.Child("secretRef", "name"), source.SecretRef.Name)
		default:
			requiredName(errs, at.Child("configMapRef", "name"), source.ConfigMapRef.Name)
		}
	}
	for i, passed := range s.PassEnv {
		at := field.NewPath("passEnv").Index(i)
		name(at, passed)
		errs.AddIf(inEnv[passed], at, "%s is also in env; keep one", passed)
	}
}

func checkValueFrom(errs *spec.Errors, at *field.Path, source corev1.EnvVarSource) {
	key := func(at *field.Path, name, key string) {
		requiredName(errs, at.Child("name"), name)
		errs.AddIf(len(validation.IsConfigMapKey(key)) > 0, at.Child("key"), "must be one of its keys, such as token")
	}
	switch secret, configMap := source.SecretKeyRef, source.ConfigMapKeyRef; {
	case source.FieldRef != nil, source.ResourceFieldRef != nil, source.FileKeyRef != nil:
		errs.AddIf(true, at, "describes a pod, and a job has none of its own; put the variable under cluster.env")
	case (secret == nil) == (configMap == nil):
		errs.AddIf(true, at, "must have either secretKeyRef or configMapKeyRef")
	case secret != nil:
		key(at.Child("secretKeyRef"), secret.Name, secret.Key)
	default:
		key(at.Child("configMapKeyRef"), configMap.Name, configMap.Key)
	}
}

func requiredName(errs *spec.Errors, path *field.Path, name string) {
	errs.AddIf(name == "", path, "is required")
	objectName(errs, path, name)
}

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	t.Chdir("../../..")
	files, err := generate()
	require.NoError(t, err)
	require.Len(t, files, 4)
	for path, expected := range files {
		actual, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, string(expected), string(actual), "%s is outdated; run: make generate", path)
	}
}

func conforms(t *testing.T, schemaFile string, text []byte) error {
	schema, err := jsonschema.NewCompiler().Compile(filepath.Join("../../../docs", schemaFile))
	require.NoError(t, err)
	var value any
	require.NoError(t, yaml.Unmarshal(text, &value))
	return schema.Validate(value)
}

func TestSchemasAcceptWhatRayshareDoesAndCatchTypos(t *testing.T) {
	config, err := os.ReadFile("../../../executor/config/testdata/config-v1.yaml")
	require.NoError(t, err)
	require.NoError(t, conforms(t, "config.schema.json", config))
	require.Error(t, conforms(t, "config.schema.json", []byte("profiles: {a: {jobTimeOut: 1h}}")))

	require.NoError(t, conforms(t, "step.schema.json", []byte(`{entrypoint: x, driver: {gpus: "0.5"}, runtimeEnv: {env_vars: {N: 3}}}`)))
	for _, step := range []string{"entrypont: x", "sharing: {scope: all}", "cluster: {workers: [{replica: 1}]}", "jobTimeout: 90"} {
		assert.Error(t, conforms(t, "step.schema.json", []byte(step)), step)
	}
}

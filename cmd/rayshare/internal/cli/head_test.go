package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/inspect"
)

func TestDashboardGetsTheTokenOnlyForItsOwnPage(t *testing.T) {
	ray := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.WriteString(w, request.URL.Path+" "+request.Header.Get("X-Ray-Authorization"))
	}))
	t.Cleanup(ray.Close)
	proxy, err := DashboardProxy(inspect.Head{Dashboard: ray.URL + "/proxy", Token: "t"})
	require.NoError(t, err)
	post := func(url, site string) string {
		request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodPost, url, nil), httptest.NewRecorder()
		request.Header.Set("Sec-Fetch-Site", site)
		proxy.ServeHTTP(answer, request)
		return answer.Body.String()
	}
	assert.Equal(t, "/proxy/api/jobs/ Bearer t", post("http://localhost:8265/api/jobs/", "same-origin"))
	assert.NotContains(t, post("http://localhost:8265/api/jobs/", "cross-site"), "Bearer")
	assert.NotContains(t, post("http://rebound.example:8265/api/jobs/", "same-origin"), "Bearer")
}

package sharing

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// Amounts are those of Ray's resources, by name: cpu, gpu, memory in bytes, and custom ones.
type Amounts map[string]float64

// Plus returns the sum.
func (a Amounts) Plus(other Amounts) Amounts {
	sum := Amounts{}
	maps.Copy(sum, a)
	for name, amount := range other {
		sum[name] += amount
	}
	return sum
}

// Within reports whether capacity has all of them.
func (a Amounts) Within(capacity Amounts) bool {
	for name, amount := range a {
		// Fractions do not add up exactly.
		if amount > capacity[name]+1e-6 {
			return false
		}
	}
	return true
}

// Of returns the amounts of the resources that another has.
func (a Amounts) Of(other Amounts) Amounts {
	some := Amounts{}
	for name := range other {
		some[name] = a[name]
	}
	return some
}

func (a Amounts) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if name == "memory" {
			parts = append(parts, humanize.IBytes(uint64(a[name]))+" of memory")
		} else {
			parts = append(parts, fmt.Sprintf("%.6g %s", a[name], name))
		}
	}
	return strings.Join(parts, " and ")
}

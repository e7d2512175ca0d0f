package strict

import (
	"fmt"
	"unicode/utf8"
)

// Limit is how much text may be parsed at once. The parser takes some hundred bytes for each value
// and cannot be stopped, so the values are counted beforehand.
type Limit struct {
	Bytes, Values int

	advice string
}

var (
	// StepLimit is for a step, a configuration, and the files that a step names. It is above what Kubernetes stores.
	StepLimit = Limit{Bytes: 2 << 20, Values: 250_000, advice: "put large values into the image or the working_dir"}
	// FileLimit is for a file of manifests.
	FileLimit = Limit{Bytes: 32 << 20, Values: 2_000_000, advice: "split the file"}
)

const (
	// MaxExpanded is the most bytes that a step may take once it is decoded, with its aliases written out.
	MaxExpanded = 4 << 20
	// TooLarge is said of what goes past such a budget.
	TooLarge = "is too large or too deep once its aliases are expanded"

	// valueCost is what a value takes from the budget besides its text.
	valueCost = 16
	maxDepth  = 100
	// levelsPerCopy is how many levels deeper text has to be to count once more.
	levelsPerCopy = 8
	// maxQuantity is far longer than any real quantity. Arithmetic on much longer ones takes minutes.
	maxQuantity = 64
)

func (l Limit) checkBytes(text []byte) error {
	if len(text) > l.Bytes {
		return fmt.Errorf("the text is larger than %d MiB; %s", l.Bytes>>20, l.advice)
	}
	return nil
}

func (l Limit) checkValues(text []byte) error {
	if countValues(text) > l.Values {
		return fmt.Errorf("the text has more than %d values; %s", l.Values, l.advice)
	}
	return nil
}

// countValues counts the marks that can begin an entry of a list or an object, those in text included.
func countValues(text []byte) (count int) {
	for i, mark := range text {
		switch mark {
		case ',', '[', '{', ':':
			count++
		case '-', '?':
			// Any line break counts, and YAML has some outside ASCII.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] >= utf8.RuneSelf {
				count++
			}
		}
	}
	return count
}

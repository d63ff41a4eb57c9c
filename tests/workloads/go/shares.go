// A method that takes three times as long as a function.
package main

type counter struct{ total int }

//go:noinline
func (c *counter) runHeavy() {
	for index := 0; index < 3_000_000; index++ {
		c.total = c.total*31 + index
	}
}

//go:noinline
func runLight(c *counter) {
	for index := 0; index < 1_000_000; index++ {
		c.total = c.total*31 + index
	}
}

func main() {
	c := &counter{}
	for round := 0; round < 100; round++ {
		c.runHeavy()
		runLight(c)
	}
}

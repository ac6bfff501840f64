//go:build servers

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// startConsole returns the link that cdcrelay ui prints.
func startConsole(r *Rig, flags ...string) (console *Process, link string) {
	r.T.Helper()
	console = r.Start(append([]string{"ui"}, flags...)...)
	console.WaitOutput("the console's link", func() bool { return strings.HasSuffix(console.Stdout(), "\n") })
	return console, strings.TrimSpace(console.Stdout())
}

// browser is one tab of headless Chromium. Its methods end the test when they fail.
type browser struct {
	t   testing.TB
	tab context.Context
}

// stopChromium ends the browser that the tests share, if one of them has started it.
var stopChromium = func() {}

var sharedChromium = sync.OnceValues(func() (context.Context, error) {
	profile, remove, err := stack.TempDir("chromium")
	if err != nil {
		return nil, err
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.UserDataDir(profile), chromedp.WindowSize(1200, 900), chromedp.WSURLReadTimeout(Patience),
		chromedp.Flag("disable-gpu", true), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	first, closeFirst := chromedp.NewContext(allocator)
	stopChromium = func() {
		closeFirst()
		stop()
		remove()
	}
	return first, chromedp.Do(first)
})

// startBrowser opens a window of its own, because a tab behind another is hidden, and a hidden page does not refresh.
func startBrowser(t testing.TB) browser {
	t.Helper()
	chromium, err := sharedChromium()
	Must(t, err)
	tab, closeTab := chromedp.NewContext(chromium, chromedp.WithNewWindow(true))
	t.Cleanup(closeTab)
	Must(t, chromedp.Do(tab))
	return browser{t, tab}
}

// openConsole starts a console, and shows one of its pages in a browser.
func openConsole(r *Rig, page string, flags ...string) (b browser, link string) {
	r.T.Helper()
	_, link = startConsole(r, flags...)
	b = startBrowser(r.T)
	b.open(link + page)
	return b, link
}

func browserRun[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	Must(b.t, err)
	return result
}

// load waits for the page that the steps lead to, and returns its HTTP status.
func (b browser) load(steps ...chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	status, err := b.tryLoad(steps...)
	Must(b.t, err)
	return status
}

func (b browser) tryLoad(steps ...chromedp.Action[chromedp.Void]) (status int, err error) {
	ctx, cancel := context.WithTimeout(b.tab, Patience)
	defer cancel()
	response, err := chromedp.RunResponse(ctx, steps...)
	if err != nil {
		return 0, err
	}
	if response == nil {
		return 0, errors.New("the steps led to no new page")
	}
	return int(response.Status), nil
}

func (b browser) open(link string) int {
	b.t.Helper()
	return b.visit(chromedp.Navigate(link))
}

func (b browser) reload() {
	b.t.Helper()
	b.visit(chromedp.Reload())
}

// visit is load for a step that the browser takes, and not the page. A live page reloads itself when its address shows
// another kind of page, and hears of such a step too late to hold back. That aborts the step, so it is taken again.
func (b browser) visit(step chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	status, err := b.tryLoad(step)
	if err != nil && strings.Contains(err.Error(), "net::ERR_ABORTED") {
		status, err = b.tryLoad(step)
	}
	Must(b.t, err)
	return status
}

// tabTo presses Tab until the focus is on a control whose label or text starts with name.
func (b browser) tabTo(name string) {
	b.t.Helper()
	var passed []string
	for range 60 {
		browserRun(b, chromedp.KeyEvent(kb.Tab))
		focused := browserRun(b, chromedp.Evaluate[string](
			`(e => e === document.body ? "" : e.ariaLabel ?? e.innerText)(document.activeElement)`))
		if strings.HasPrefix(focused, name) {
			return
		}
		passed = append(passed, focused)
	}
	b.t.Fatalf("Tab reaches %q, and not %q", slices.Compact(slices.Sorted(slices.Values(passed))), name)
}

// press follows a link or a button, by keyboard.
func (b browser) press(name string) int {
	b.t.Helper()
	b.tabTo(name)
	return b.load(chromedp.KeyEvent(kb.Enter))
}

func (b browser) tick(id string) {
	b.t.Helper()
	b.tabTo("Select " + id)
	browserRun(b, chromedp.KeyEvent(" "))
}

func (b browser) lookUp(id string) {
	b.t.Helper()
	b.fill("#lookup", id)
	b.load(chromedp.KeyEvent(kb.Enter))
}

// fill puts text in a field as pasting does, which is far quicker than typing it, and leaves the focus there.
func (b browser) fill(selector, text string) {
	b.t.Helper()
	quoted, err := json.Marshal(text)
	Must(b.t, err)
	b.evaluate(`(field => { field.focus(); field.value = %s })(document.querySelector(%q))`, quoted, selector)
}

// click follows the first link or button whose label or text starts with name. It is quicker than press.
func (b browser) click(name string) int {
	b.t.Helper()
	b.evaluate(`[...document.querySelectorAll("a, button")].find(e => e.checkVisibility() && (e.ariaLabel ?? e.innerText).startsWith(%q)).focus()`, name)
	return b.load(chromedp.KeyEvent(kb.Enter))
}

// evaluate runs JavaScript in the page, and returns its value as text.
func (b browser) evaluate(format string, args ...any) string {
	b.t.Helper()
	return browserRun(b, chromedp.Evaluate[string]("String("+fmt.Sprintf(format, args...)+")"))
}

func (b browser) text() string {
	b.t.Helper()
	return strings.Join(strings.Fields(b.evaluate(`document.body.innerText`)), " ")
}

func (b browser) wantUnseen(texts ...string) {
	b.t.Helper()
	page := b.text()
	for _, text := range texts {
		if strings.Contains(page, text) {
			b.t.Errorf("the page shows %q:\n%s", text, page)
		}
	}
}

// see waits, without reloading, until the page shows each text.
func (b browser) see(texts ...string) {
	b.t.Helper()
	var page string
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the page shows:\n%s", page)
		}
	}()
	Eventually(b.t, fmt.Sprintf("the page shows %q", texts), func() bool {
		ctx, cancel := context.WithTimeout(b.tab, Patience)
		defer cancel()
		shown, _ := chromedp.Run(ctx, chromedp.Evaluate[string](`document.body.innerText`)) // A page that is reloading shows nothing.
		page = strings.Join(strings.Fields(shown), " ")
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(page, text) })
	})
}

func (b browser) wantNone(selector string) {
	b.t.Helper()
	if found := browserRun(b, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q)?.outerHTML ?? ""`, selector))); found != "" {
		b.t.Errorf("the page has %s", found)
	}
}

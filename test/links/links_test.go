// Package links_test checks that the links into and within the manual lead somewhere.
package links_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../..")

	codeBlock    = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan     = regexp.MustCompile("`[^`\n]*`")
	heading      = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation  = regexp.MustCompile(`[^\pL\pN_ -]`)
	markdownLink = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	manualPath   = regexp.MustCompile(`\bdocs/[\w-]+\.md(?:#[\w-]+)?`)
)

func TestMarkdownLinksResolve(t *testing.T) {
	for _, page := range files(t, ".md") {
		for _, link := range links(t, page) {
			if err := resolve(link); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

// Alert rules, error messages and the Helm chart name pages by their path in the repository.
func TestPagesNamedOutsideTheManualExist(t *testing.T) {
	found := 0
	for _, file := range files(t, ".go", ".sql", ".yml", ".yaml", ".json", ".tpl", ".txt", ".html", ".service", ".sh") {
		for _, link := range manualPath.FindAllString(read(t, file), -1) {
			found++
			if err := resolve(link); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	}
	if found == 0 {
		t.Error("no file names a page, although the alert rules should")
	}
}

func TestIndexListsEveryPage(t *testing.T) {
	const index = "docs/README.md"
	listed := links(t, index)
	for _, page := range files(t, ".md") {
		if path.Dir(page) == "docs" && page != index && !slices.Contains(listed, page) {
			t.Errorf("%s does not list %s", index, page)
		}
	}
}

// links returns a page's relative links, as paths from the repository's root with any #anchor.
func links(t *testing.T, page string) (targets []string) {
	prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(read(t, page), ""), "")
	for _, match := range markdownLink.FindAllStringSubmatch(prose, -1) {
		switch target := match[1]; {
		case strings.HasPrefix(target, "#"):
			targets = append(targets, page+target)
		case !strings.Contains(target, "://"):
			targets = append(targets, path.Join(path.Dir(page), target))
		}
	}
	return targets
}

func resolve(link string) error {
	file, anchor, hasAnchor := strings.Cut(link, "#")
	if !hasAnchor {
		_, err := fs.Stat(repository, file)
		return err
	}
	text, err := fs.ReadFile(repository, file)
	if err != nil {
		return err
	}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(string(text), ""), -1) {
		// This is how GitHub makes an anchor of a heading.
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") == anchor {
			return nil
		}
	}
	return fmt.Errorf("%s has no heading for #%s", file, anchor)
}

// files lists the repository's files with the given extensions, apart from what is built.
func files(t *testing.T, extensions ...string) (names []string) {
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", "bin", "dist"}, name) {
			return fs.SkipDir
		}
		if slices.Contains(extensions, path.Ext(name)) {
			names = append(names, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func read(t *testing.T, name string) string {
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

package config

import (
	"regexp"
	"strings"

	"cdcrelay/internal/problem"
)

const variablePrefix = "CDCRELAY_"

// serviceLink matches what Kubernetes puts in every pod for a Service whose name starts with cdcrelay.
var serviceLink = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)?)$`)

func variableName(setting string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(setting, "-", "_"))
}

// fromEnvironment collects the CDCRELAY_* variables. It refuses an unknown one, which is most likely a typo.
func fromEnvironment(environ []string) (values, error) {
	given := values{}
	for _, entry := range environ {
		variable, text, _ := strings.Cut(entry, "=")
		name, ours := strings.CutPrefix(variable, variablePrefix)
		if !ours {
			continue
		}
		setting, known := findSetting(name)
		switch {
		case known && (strings.TrimSpace(text) != "" || setting.shape == clearable):
			given[setting.name] = value{text: text, origin: variable}
		case !known && !serviceLink.MatchString(variable):
			unknown := problem.New(problem.Usage, "unknown variable %s", variable)
			if near := NearMiss(flagSpelling(name), settingNames()); near != "" {
				return nil, unknown.WithFix("did you mean %s?", variableName(near))
			}
			return nil, unknown.WithFix("unset it; `cdcrelay help settings` lists the settings")
		}
	}
	return given, nil
}

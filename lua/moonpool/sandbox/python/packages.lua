-- Says which packages a Python has, by the names in its package folders.
local fs = require "moonpool.sys.fs"
local text = require "moonpool.base.text"

local packages = {}

--- What models reach for unasked, so that their absence is worth saying too.
local EXPECTED = { "numpy", "pandas", "scipy", "sympy", "matplotlib", "requests", "pytest" }
local NOTABLE = [[
  beautifulsoup4 cryptography django duckdb fastapi flask httpx hypothesis jinja2 lxml mpmath
  networkx nltk openpyxl pillow plotly polars pyarrow pydantic pypdf python-dateutil pyyaml
  scikit-learn seaborn sqlalchemy statsmodels torch
]]
local MAX_LISTING = 600 -- Bytes.

--- Each folder's packages, for as long as it is unchanged.
---@type table<string, { modified: number, versions: table<string, string> }>
local known = {}

---@param site string
---@return table<string, string> versions By name; "" if the folder does not say.
local function versions_in(site)
  local status = fs.stat(site)
  if status and (not known[site] or known[site].modified ~= status.modified) then
    local versions = {}
    for _, entry in ipairs(text.keys(fs.list(site) or {})) do
      local stem = entry:match "^(.+)%.dist%-info$" or entry:match "^(.+)%.egg%-info$" or ""
      local name, version = stem:match "^([%w_.]+)%-?([%d.]*)"
      name = name and name:lower():gsub("_", "-")
      if name and not (versions[name] and version == "") then
        -- A package that was built without its version says 0.0.0.
        versions[name] = version:gsub("%.$", ""):gsub("^0%.0%.0$", "")
      end
    end
    known[site] = { modified = status.modified, versions = versions }
  end
  return status and known[site].versions or {}
end

---@param library string Such as "python3.12".
---@param sites string[] Package folders, in the order of Python's search.
---@param own_site string? One of them, whose every package is notable.
---@return string
function packages.summary(library, sites, own_site)
  local versions = {}
  for index = #sites, 1, -1 do
    for name, version in pairs(versions_in(sites[index])) do
      versions[name] = version
    end
  end
  local missing = {}
  for _, name in ipairs(EXPECTED) do
    missing[#missing + 1] = not versions[name] and name or nil
  end

  local present, length = {}, 0
  local own = own_site and table.concat(text.keys(versions_in(own_site)), " ") or ""
  for name in (table.concat(EXPECTED, " ") .. NOTABLE .. own):gmatch "%S+" do
    if versions[name] then
      local entry = text.trim(name .. " " .. versions[name])
      versions[name], length = nil, length + #entry + #", "
      if length > MAX_LISTING then
        present[#present + 1] = "and more"
        break
      end
      present[#present + 1] = entry
    end
  end
  return ("Python %s has its standard library%s.%s"):format(
    library:match "[%d.]+",
    present[1] and " and " .. table.concat(present, ", ") or "",
    missing[1] and (" Not installed: %s."):format(table.concat(missing, ", ")) or ""
  )
end

return packages

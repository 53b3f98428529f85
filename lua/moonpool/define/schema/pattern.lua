-- JSON Schema's patterns are ECMAScript's. This respells what PCRE2 reads in another way.
local regex = require "moonpool.sys.regex"

local pattern = {}

local MAX_LENGTH = 64 << 10 -- PCRE2 could not hold a longer one anyway.

--- PCRE2 knows the general categories only by their short names.
local CATEGORIES = {}
for short, names in
  ([[
    L=Letter LC=Cased_Letter Lu=Uppercase_Letter Ll=Lowercase_Letter Lt=Titlecase_Letter
    Lm=Modifier_Letter Lo=Other_Letter M=Mark,Combining_Mark Mn=Nonspacing_Mark Mc=Spacing_Mark
    Me=Enclosing_Mark N=Number Nd=Decimal_Number,digit Nl=Letter_Number No=Other_Number
    P=Punctuation,punct Pc=Connector_Punctuation Pd=Dash_Punctuation Ps=Open_Punctuation
    Pe=Close_Punctuation Pi=Initial_Punctuation Pf=Final_Punctuation Po=Other_Punctuation
    S=Symbol Sm=Math_Symbol Sc=Currency_Symbol Sk=Modifier_Symbol So=Other_Symbol Z=Separator
    Zs=Space_Separator Zl=Line_Separator Zp=Paragraph_Separator C=Other Cc=Control,cntrl Cf=Format
    Cs=Surrogate Co=Private_Use Cn=Unassigned
  ]]):gmatch "(%a+)=(%S+)"
do
  for name in names:gmatch "[^,]+" do
    CATEGORIES[name] = short
  end
end

--- The members of \s and \S, which in PCRE2 know only ASCII's spaces.
local CLASSES = {
  s = [[\p{Z}\uFEFF\s]],
  S = [[\x00-\x08\x0E-\x1F!-\x9F\xA1-\u167F\u1681-\u1FFF\u200B-\u2027\u202A-\u202E]]
    .. [[\u2030-\u205E\u2060-\u2FFF\u3001-\uFEFE\uFF00-\u{10FFFF}]],
}

--- The pattern as PCRE2 must be given it.
---@param written string
---@return string?, string? problem
function pattern.translate(written)
  if #written > MAX_LENGTH then
    return nil, ("it is longer than %d KB"):format(MAX_LENGTH >> 10)
  end
  local pieces, position, in_class = {}, 1, false
  while position <= #written do
    local piece = written:match("^\\[pP]{[%w_=]*}", position)
      or written:match("^\\.", position)
      or in_class and written:match("^%[:%^?%a+:%]", position)
      or written:match("^[^][\\]+", position)
      or written:sub(position, position)
    position = position + #piece
    local members = CLASSES[piece:match "^\\(.)$"]
    if members then
      piece = in_class and members or ("[%s]"):format(members)
    elseif piece:find "^\\[pP]{" then
      local name = piece:match "{General_Category=(.*)}" or piece:match "{gc=(.*)}"
      name = name or piece:sub(4, -2)
      piece = ("%s{%s}"):format(piece:sub(1, 2), CATEGORIES[name] or name)
    elseif piece == "[" or piece == "]" then
      -- Straight after "[" or "[^", a "]" is a member.
      local is_first = pieces[#pieces] == "["
        or pieces[#pieces] == "^" and pieces[#pieces - 1] == "["
      in_class = piece == "[" or in_class and is_first
    end
    pieces[#pieces + 1] = piece
  end
  local translated = table.concat(pieces)
  local found, problem = regex.matches(translated, "")
  return found ~= nil and translated or nil, problem
end

return pattern

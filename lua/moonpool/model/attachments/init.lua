-- Asks a question whose history has attachments. A provider that refuses one refuses every later
-- request too, and seldom says which it was. So the question is put again without the likely ones,
-- and only an answer proves that they were the cause.
local attachment = require "moonpool.base.attachment"
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local retry = require "moonpool.model.retry"
local shown = require "moonpool.model.attachments.shown"

local diagnosis = lazy "moonpool.model.diagnosis"

local MAX_SINGLED_OUT = 4
--- The kinds of failure that a file can cause, and the entry of errors.lua that says it may have.
local SIGNS = { other = "about_files", not_found = "about_files", server = "about_pictures" }
local UNSUPPORTED = { image = "the model takes no images", pdf = "the model takes no PDFs" }
local LEFT_OUT = "%s gets a line of text in place of %s: %s"

--- The kinds of file that each model has been found not to take.
---@type table<moonpool.Model, table<string, string>>
local unsupported = setmetatable({}, { __mode = "k" })

--- A guess at what was refused.
---@class moonpool.model.Suspicion
---@field files table<table, moonpool.Attachment> By their verdicts, which copies share.
---@field kind string? Set if the model seems to take none of this kind.

--- The images and PDFs that were sent, and that this model has not taken before. Newest first.
---@param model moonpool.Model
---@param placed moonpool.model.Placed[]
---@return moonpool.Attachment[]
local function suspects(model, placed)
  local files = {}
  for _, entry in ipairs(placed) do
    local is_sent = not entry.why and attachment.kind(entry.file) ~= "text"
    if is_sent and not attachment.verdicts(entry.file)[model.name] then
      table.insert(files, 1, entry.file)
    end
  end
  return files
end

--- What to try leaving out, in order.
---@param files moonpool.Attachment[]
---@param takes_no_images boolean As the provider's words suggest.
---@return moonpool.model.Suspicion[]
local function suspicions(files, takes_no_images)
  local list = {}
  local function add(chosen, kind)
    local set = {}
    for _, file in ipairs(chosen) do
      set[attachment.verdicts(file)] = file
    end
    list[#list + 1] = chosen[1] and { files = set, kind = kind }
  end
  local by_kind = { image = {}, pdf = {} }
  for _, file in ipairs(files) do
    table.insert(by_kind[attachment.kind(file)], file)
  end
  if takes_no_images and by_kind.image[1] then
    add(by_kind.image, "image")
    add(by_kind.pdf[1] and files or {}, "image")
    return list
  end
  local is_mixed = by_kind.image[1] and by_kind.pdf[1]
  for index = 1, math.min(#files, MAX_SINGLED_OUT) do
    add { files[index] }
  end
  add(is_mixed and by_kind.pdf[2] and by_kind.pdf or {})
  add(files[2] and files or {})
  return list
end

---@param model moonpool.Model
---@param failure moonpool.model.Failure
---@param sign string? An entry of errors.lua.
---@return boolean
local function says(model, failure, sign)
  -- The model's name comes before the provider's words, and our advice after them.
  local words = failure.message:sub(#model.name + 1):match("[^\n]*"):lower()
  return sign ~= nil and diagnosis.shows(sign, { messages = {}, codes = {}, words = words })
end

---@param model moonpool.Model
---@param question moonpool.model.Question
---@param suspicion moonpool.model.Suspicion?
---@return moonpool.model.Reply?, moonpool.model.Failure?, moonpool.model.Placed[]
local function ask_without(model, question, suspicion)
  local kinds = model._provider._can_attach and unsupported[model] or UNSUPPORTED
  local placed = shown.choose(question.history, function(file)
    local kind, verdicts = attachment.kind(file), attachment.verdicts(file)
    if suspicion and suspicion.files[verdicts] then
      return suspicion.kind == kind and UNSUPPORTED[kind] or attachment.REFUSED
    end
    local verdict = verdicts[model.name] or kinds[kind]
    return type(verdict) == "string" and verdict or nil
  end)
  local history = shown.history(question.history, placed, model._provider)
  local reply, failure = retry.ask(model, options.merge(question, { history = history }))
  return reply, failure, placed
end

--- Remembers what an answer has proved, and tells of each file that the model did not get.
---@param model moonpool.Model
---@param placed moonpool.model.Placed[]
---@param tell fun(notice: table)
---@param suspicion moonpool.model.Suspicion?
local function conclude(model, placed, tell, suspicion)
  if suspicion and suspicion.kind then
    unsupported[model][suspicion.kind] = UNSUPPORTED[suspicion.kind]
  end
  for _, entry in ipairs(placed) do
    local file = entry.file
    if not entry.why then
      attachment.verdicts(file)[model.name] = true
    elseif not file.problem then
      local verdicts, is_refused = attachment.verdicts(file), entry.why == attachment.REFUSED
      local what = is_refused and file.name or "some files"
      local notice = { message = LEFT_OUT:format(model.name, what, entry.why) }
      if is_refused and not verdicts[model.name] then
        verdicts[model.name], notice.sha256, notice.model = entry.why, file.sha256, model.name
      end
      tell(notice)
    end
  end
end

---@param model moonpool.Model
---@param question moonpool.model.Question
---@return moonpool.model.Reply?, moonpool.model.Failure?
return function(model, question)
  unsupported[model] = unsupported[model] or {}
  local tell = question.on_left_out or function() end
  local reply, failure, placed = ask_without(model, question)
  if not failure then
    conclude(model, placed, tell)
    return reply
  elseif not says(model, failure, SIGNS[failure.kind]) then
    return nil, failure
  end
  local guesses = suspicions(suspects(model, placed), says(model, failure, "no_images"))
  for _, suspicion in ipairs(guesses) do
    local again
    reply, again, placed = ask_without(model, question, suspicion)
    if not again then
      tell { type = "notice", message = failure.message:match "[^\n]*" }
      conclude(model, placed, tell, suspicion)
      return reply
    elseif not says(model, again, SIGNS[again.kind]) then
      return nil, again
    end
  end
  return nil, failure
end
